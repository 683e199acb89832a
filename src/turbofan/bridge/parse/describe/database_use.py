"""Spots a task's own function using Airflow's database. A use further down fails when it runs."""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from turbofan.bridge.parse.origins import is_users

USES = frozenset(
    {
        "DagModel.get_current",
        "DagModel.get_dagmodel",
        "Pool.create_or_update_pool",
        "Pool.get_pool",
        "Pool.get_pools",
        "Session",
        "create_session",
        "settings.Session",
        "settings.engine",
        "trigger_dag",
    }
)
_LAST_NAMES = {use.rpartition(".")[2] for use in USES}
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")


def find(function: FunctionType) -> str | None:
    inner = inspect.unwrap(function)
    if not isinstance(inner, FunctionType) or not is_users(inner.__code__.co_filename):
        return None
    if _provides_session(inspect.unwrap(function, stop=_provides_session)):
        return "@provide_session"
    return next(_uses(inner.__code__, inner.__globals__), None)


def _provides_session(function: Any) -> bool:
    return bool(getattr(function, "__globals__", {}).get("__name__") == "airflow.utils.session")


def _uses(code: CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _uses(inner, namespace)
    if _LAST_NAMES.isdisjoint(code.co_names):
        return
    module, imported = "", set()
    loaded: str | None = None
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        owner, loaded = loaded, None
        if operation == "IMPORT_NAME":
            module = name
        elif operation == "IMPORT_FROM" and module.partition(".")[0] == "airflow":
            imported.add(name)
        elif operation.startswith(_VARIABLE_LOADS) and isinstance(name, str):
            is_global = operation == "LOAD_GLOBAL"
            if _is_airflows(namespace.get(name)) if is_global else name in imported:
                loaded = name
        use = f"{owner}.{name}" if operation in ("LOAD_ATTR", "LOAD_METHOD") else loaded
        if use in USES:
            yield use


def _is_airflows(value: Any) -> bool:
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(home).startswith("airflow.")
