"""Finds in a DAG's source what would fail only once a task or a callback runs.

It looks at the team's callables and callbacks, at the functions of the team's that these name, and
at templates. A finding does not stop the DAG, since its line may never be reached.
"""

import dis
import importlib.util
import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import airflow.providers
from airflow.sdk import DAG

from turbofan.bridge.parse.describe import database_use, remedies
from turbofan.bridge.parse.origins import is_users
from turbofan.bridge.patches.airflow2 import dialect, gone, operators, table
from turbofan.bridge.patches.callback_failures import listed

MAX_FINDINGS = 10

_OWNERS = {"ti": "task_instance", "dagrun": "dag_run", "dr": "dag_run"}
"""Other usual names for the objects in `table.GONE_ATTRIBUTES`."""
_WATCHED = gone.NAMES | {"TaskInstance"}
# A task with one of these runs its function in another environment, which has other modules.
_ELSEWHERE = ("image", "python", "requirements")
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CONST", "LOAD_GLOBAL")
_EXPRESSION = re.compile(r"{[{%](.*?)[%}]}", re.DOTALL)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_ATTRIBUTE = re.compile(r"(?<![\w.])(\w+)\.(\w+)")
_NO_CONF = "which only dialect 2 has. Import conf from airflow.configuration, as a macro."


def find(dag: DAG, root: Path) -> tuple[str, ...]:
    findings: dict[str, None] = {}
    for function in _with_helpers(_functions(dag)):
        code = function.__code__
        file = code.co_filename.removeprefix(f"{root}/")
        for line, what in _in_function(function):
            findings[f"{file}:{line}: {function.__name__}() {what}"] = None
    has_conf = dialect.of(dag) == 2 or "conf" in (dag.user_defined_macros or {})
    for task in dag.tasks:
        for use in _in_templates(task, has_conf):
            findings[f"A template of task {task.task_id!r} uses {use}"] = None
    return tuple(findings)[:MAX_FINDINGS]


def _functions(dag: Any) -> Iterator[Any]:
    yield from (dag.user_defined_macros or {}).values()
    for owner in (dag, *dag.tasks):
        for name in (*operators.CALLBACKS, "sla_miss_callback"):
            yield from listed(getattr(owner, name, None))
    for task in dag.tasks:
        given = task.partial_kwargs if task.is_mapped else vars(task)
        if not any(name in given for name in _ELSEWHERE):
            yield getattr(task, "python_callable", None) or given.get("python_callable")
        yield task.operator_class.execute
        yield getattr(task.operator_class, "poke", None)


def _with_helpers(candidates: Iterable[Any]) -> Iterator[FunctionType]:
    waiting, seen = list(candidates)[::-1], set()
    while waiting:
        function = waiting.pop()
        function = function.func if type(function) is partial else function
        if type(function) is not FunctionType or function in seen:
            continue
        seen.add(function)
        inner = inspect.unwrap(function)
        if isinstance(inner, FunctionType) and is_users(inner.__code__.co_filename):
            yield inner
            names = (name for code in _codes(inner.__code__) for name in code.co_names)
            waiting += map(inner.__globals__.get, names)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _in_function(function: FunctionType) -> Iterator[tuple[int | None, str]]:
    if use := database_use.find(function):
        yield function.__code__.co_firstlineno, f"uses {use}. {remedies.DATABASE}"
    for code in _codes(function.__code__):
        if any(name in _WATCHED or name.startswith("airflow.") for name in code.co_names):
            yield from _in_code(code, function.__globals__)


def _why_gone(owner: Any, name: str) -> str | None:
    return gone.why(_OWNERS.get(owner, owner), name) if isinstance(owner, str) else None


def _in_code(code: CodeType, namespace: dict[str, Any]) -> Iterator[tuple[int | None, str]]:
    """`ti.run` and `context["ti"].run` both load the name "ti" just before the attribute."""
    bytecode: Any = dis.Bytecode(code)
    owner, is_called = None, False
    for step in bytecode:
        name, line = step.argval, step.positions.lineno
        if any(entry.start <= step.offset < entry.end for entry in bytecode.exception_entries):
            owner = None
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if reason := _why_gone(owner, name):
                yield line, f"uses {owner}.{name}, {reason}"
        elif is_called and owner == "TaskInstance" and _is_the_model(namespace.get("TaskInstance")):
            yield line, f"makes a task instance. {gone.MAKING_AN_INSTANCE}"
        elif step.opname == "IMPORT_NAME" and name.startswith("airflow.") and _missing(name):
            error = ModuleNotFoundError(repr(name), name=_missing(name))
            yield line, f"imports {name}. {remedies.for_error(error)}"
        # Python 3.14 has made a subscript one of the binary operations.
        if step.opname != "BINARY_SUBSCR" and (step.opname, step.argrepr) != ("BINARY_OP", "[]"):
            owner = name if step.opname.startswith(_LOADS) else None
            # The lowest bit has the load prepare a call.
            is_called = step.opname == "LOAD_GLOBAL" and bool(step.arg & 1)


def _is_the_model(value: Any) -> bool:
    return getattr(value, "__module__", None) == "airflow.models.taskinstance"


@cache
def _missing(module: str) -> str | None:
    """The first part of this name that cannot be imported."""
    parts = table.MODULES.get(module, module).split(".")
    names = (".".join(parts[:count]) for count in range(2, len(parts) + 1))
    return next((name for name in names if not _exists(name)), None)


def _exists(module: str) -> bool:
    """A provider is looked for on disk, since the import was put in a function to save its time."""
    if module.startswith("airflow.providers."):
        paths = (Path(folder, *module.split(".")[2:]) for folder in airflow.providers.__path__)
        return any(path.is_dir() or path.with_suffix(".py").is_file() for path in paths)
    # Airflow's own stand-ins for moved modules have no spec.
    with suppress(ValueError):
        try:
            return importlib.util.find_spec(module) is not None
        except ImportError:
            return False
    return True


def _in_templates(task: Any, has_conf: bool) -> Iterator[str]:
    given = task.partial_kwargs if task.is_mapped else vars(task)
    for text in _texts([given.get(field) for field in task.template_fields]):
        for expression in _EXPRESSION.findall(text):
            for owner, name in _ATTRIBUTE.findall(_QUOTED.sub("", expression)):
                is_conf = (
                    owner == "conf" and not has_conf and not re.search(r"(set|for) conf", text)
                )
                if reason := _NO_CONF if is_conf else _why_gone(owner, name):
                    yield f"{owner}.{name}, {reason}"


def _texts(value: Any, depth: int = 5) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif depth and type(value) in (dict, list, tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item, depth - 1)
