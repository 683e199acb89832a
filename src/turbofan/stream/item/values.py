"""Arguments on their way to an item: resolved once, and copied for each."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from airflow.sdk import DAG, XComArg
from airflow.sdk.definitions._internal.mixins import DependencyMixin, ResolveMixin
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

SCALARS = frozenset({type(None), bool, int, float, str, bytes})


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


def fresh(value: Any) -> Any:
    """A copy that an item may change. What cannot be copied, such as a lock, is shared."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is dict:
        return {k: v if type(v) in SCALARS else fresh(v) for k, v in value.items()}
    if kind is list:
        return [each if type(each) in SCALARS else fresh(each) for each in value]
    if kind is tuple:
        return tuple(map(fresh, value))
    if callable(value) or isinstance(value, DAG | DependencyMixin | LazyXComSequence):
        return value
    try:
        return copy.deepcopy(value)
    except Exception:
        return value
