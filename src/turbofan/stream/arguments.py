"""Arguments on their way to an item: the outputs of tasks among them are resolved once."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from airflow.sdk import XComArg

from turbofan.bridge.sdk import ResolveMixin
from turbofan.stream.copies import SCALARS, fresh


class Resolved(XComArg):
    """Stands in for a task's output or a param, whose value is known by now.

    An operator treats it like the original: rendering puts the value in, and looks no further.
    """

    def __init__(self, original: Any, value: Any) -> None:
        self.original = original
        self.value = value

    def __str__(self) -> str:
        return str(self.original)

    def iter_references(self) -> Iterator[Any]:
        return iter(())

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return fresh(self.value)


def substitute(value: Any, replacement: Callable[[Any], Any]) -> Any:
    """Replace each task output and param in a value, however deep in lists and dicts."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is dict:
        return {key: substitute(each, replacement) for key, each in value.items()}
    if kind is list or kind is tuple:
        return kind(substitute(each, replacement) for each in value)
    return replacement(value) if isinstance(value, ResolveMixin) else value


class Resolver:
    """Resolves with the stream's own context, whose map index is that of its task group."""

    def __init__(self, context: Mapping[str, Any]) -> None:
        self._context = context

    def __call__(self, value: Any) -> Any:
        return substitute(value, lambda each: Resolved(each, each.resolve(self._context)))
