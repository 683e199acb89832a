"""Airflow 2's arguments of DAGs, operators and `DagBag`."""

import functools
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from turbofan.bridge.patches.airflow2 import dialect, table

Renames = Mapping[str, str | None]


def of_group(init: Any) -> Any:
    return _translating(_with_new_defaults, init)


def of_task(init: Any) -> Any:
    return _translating(_of_task, init)


def of_dag(init: Any) -> Any:
    return _translating(
        lambda kwargs: _noted(table.DAG_ARGUMENTS, _with_new_defaults(kwargs)), init
    )


def of_dag_bag(init: Any) -> Any:
    """There are no example DAGs to add, and the folder has the DAGs that a database would."""

    @functools.wraps(init)
    def __init__(self: Any, dag_folder: Any = None, *args: Any, **kwargs: Any) -> None:
        if dialect.is_old():
            args, kwargs = (), dict(zip(table.DAG_BAG_POSITIONS, args, strict=False), **kwargs)
        init(self, dag_folder, *args, **_noted(table.DAG_BAG_ARGUMENTS, kwargs))

    return __init__


def of_pod_operator(init: Any) -> Any:
    return _translating(_with_container_resources, init)


def _of_operator(renames: Renames, init: Any) -> Any:
    return _translating(functools.partial(_noted, renames), init)


def of_docker_operator(init: Any) -> Any:
    return _translating(_of_docker, init)


def adapt_bigquery_operators(module: ModuleType) -> None:
    for kind in vars(module).values():
        is_own = isinstance(kind, type) and kind.__module__ == module.__name__
        if is_own and kind.__name__.endswith("Operator") and "__init__" in vars(kind):
            kind.__init__ = _of_operator(table.GOOGLE_CONNECTIONS, kind.__init__)


OF_OPERATORS = {
    f"{path}.__init__": functools.partial(_of_operator, renames)
    for path, renames in table.OPERATOR_ARGUMENTS.items()
}
"""A wrapper for each operator class that has renamed arguments of its own."""


def _translating(translate: Callable[[dict[str, Any]], dict[str, Any]], init: Any) -> Any:
    @functools.wraps(init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **translate(kwargs))

    # An operator finds out that its outermost `__init__` has ended by comparing with this.
    __init__.__wrapped__ = getattr(init, "__wrapped__", init)
    return __init__


def _of_task(kwargs: dict[str, Any]) -> dict[str, Any]:
    kwargs = _with_new_defaults(kwargs)
    if (translated := _for_task(kwargs)) is not kwargs:
        dialect.note_old_spelling()
    return translated


def _of_docker(kwargs: dict[str, Any]) -> dict[str, Any]:
    if isinstance(flag := kwargs.get("auto_remove"), bool):
        dialect.note_old_spelling()
        kwargs["auto_remove"] = table.DOCKER_AUTO_REMOVE[flag]
    if "volumes" in kwargs:
        dialect.note_old_spelling()
        volumes = kwargs.pop("volumes") or ()
        kwargs["mounts"] = [*(kwargs.get("mounts") or ()), *map(_mount, volumes)]
    return kwargs


def _mount(volume: str) -> Any:
    """Docker takes a source that is no absolute path for the name of a volume."""
    match = re.fullmatch(r"(/[^:]*|[\w.-]+):([^:]+)(?::(ro|rw))?", volume)
    if not match:
        raise ValueError(
            f"The volume {volume!r} is not SOURCE:TARGET[:ro] with a path or a plain name as its "
            "source. Give it as a docker.types.Mount in mounts=."
        )
    source, target, mode = match.groups()
    kind = "bind" if source.startswith("/") else "volume"
    return import_module("docker.types").Mount(target, source, kind, read_only=mode == "ro")


def _with_container_resources(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every operator has a `resources`, with other keys, that means nothing to a pod."""
    given = kwargs.get("resources")
    if isinstance(given, dict) and given and given.keys() <= table.POD_RESOURCES.keys():
        parts: dict[str, dict[str, Any]] = {}
        for old, (part, name) in table.POD_RESOURCES.items():
            if given.get(old):
                parts.setdefault(part, {})[name] = given[old]
        kwargs = {
            **kwargs,
            "resources": import_module("kubernetes.client").V1ResourceRequirements(**parts),
        }
    elif not hasattr(given, "limits"):
        return kwargs
    return _noted({"resources": "container_resources"}, kwargs)


def _with_new_defaults(kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = kwargs.get("default_args")
    if isinstance(defaults, dict) and (translated := _for_task(defaults)) is not defaults:
        return {**kwargs, "default_args": translated}
    return kwargs


def _for_task(arguments: dict[str, Any]) -> dict[str, Any]:
    rule = arguments.get("trigger_rule")
    if isinstance(rule, str) and rule in table.TRIGGER_RULES:
        dialect.note_old_spelling()
        arguments = {**arguments, "trigger_rule": table.TRIGGER_RULES[rule]}
    return _renamed(table.TASK_ARGUMENTS, arguments)


def _noted(renames: Renames, arguments: dict[str, Any]) -> dict[str, Any]:
    """Not for `default_args`, where Airflow 3 ignores an old name and so loads the file."""
    if (renamed := _renamed(renames, arguments)) is not arguments:
        dialect.note_old_spelling()
    return renamed


def _renamed(renames: Renames, arguments: dict[str, Any]) -> dict[str, Any]:
    if arguments.keys().isdisjoint(renames):
        return arguments
    result = {name: value for name, value in arguments.items() if name not in renames}
    for old, new in renames.items():
        if new is None or arguments.get(old) is None:
            continue
        if result.get(new) not in (None, arguments[old]):
            raise TypeError(f"{old}= is Airflow 2's name for {new}=. Give only one of them.")
        result[new] = arguments[old]
    return result
