"""Finds the team's code that may change what an import does, before a task comes to that import.

Watching a task shows only what it did that time. It may set a variable on one day of the month, so
this reads the code that it can reach, on every branch. A name stands for everything of that name
in the team's modules and classes. Finding too much only costs the task its seed.
"""

import dis
import gc
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from turbofan.bridge.parse.own_code import OwnCode, SourceLine

_CHANGERS = frozenset(
    """
    __dict__ addsitedir chdir delattr eval exec fchdir load_dotenv patch putenv reload setattr
    unsetenv vars
    """.split()  # noqa: SIM905
)
_OF_SYS = ("meta_path", "modules", "path", "path_hooks")
_READERS = ("copy", "get", "items", "keys", "values")
_SUBJECTS = (os.environ, os.environb, os.chdir, os.putenv, sys.meta_path, sys.modules, sys.path)
_HOLDERS = (
    *(CellType, MethodType, classmethod, partial, property, staticmethod),
    *(dict, frozenset, list, set, tuple),
)
_VARIABLES = ("LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME")
_BY_NAME = ("IMPORT_FROM", "LOAD_ATTR", "LOAD_GLOBAL", "LOAD_METHOD", "LOAD_NAME")


class Change(NamedTuple):
    line: SourceLine | None
    offset: int = -1
    """In the function that was searched, the instruction before which it cannot happen."""


class Search:
    """Skips what it has seen before, so ask no more once it has found a change."""

    def __init__(self, own: OwnCode, but: CodeType | None) -> None:
        """`but` is left to `within`."""
        self._own = own
        self._seen: dict[int, object] = {id(but): but}
        self._named: defaultdict[str, list[object]] = defaultdict(list)
        for module in list(sys.modules.values()):
            if type(module) is ModuleType and own.defines(vars(module)):
                classes = filter(self._is_own_class, list(vars(module).values()))
                for owner in (module, *classes):
                    for name, value in list(vars(owner).items()):
                        self._named[name].append(value)

    def among(self, values: Iterable[object]) -> Change | None:
        """In these objects, and in all the team's code that they hold or name."""
        waiting = list(values)
        while waiting:
            if id(value := waiting.pop()) in self._seen:
                continue
            self._seen[id(value)] = value
            if any(value is subject for subject in _SUBJECTS):
                return Change(None)
            if type(value) is not CodeType:
                waiting += self._parts(value)
                continue
            for step, is_change in _instructions(value):
                if is_change:
                    return Change(_line(value, step))
                # A module's functions run only if something names them.
                if value.co_name != "<module>" or step.opname in _BY_NAME:
                    waiting += self._reached(step)
        return None

    def within(self, code: CodeType) -> Change | None:
        """The first in this function, or in what it names."""
        for step, is_change in _instructions(code):
            if change := Change(None) if is_change else self.among(self._reached(step)):
                return Change(change.line or _line(code, step), step.offset)
        return None

    def _reached(self, step: dis.Instruction) -> list[object]:
        if step.opname in _BY_NAME:
            return self._named.get(step.argval, [])
        return [step.argval] if type(step.argval) is CodeType else []

    def _parts(self, value: Any) -> Iterable[object]:
        kind = type(value)
        if kind is FunctionType:
            code = value.__code__ if self._own.has(value.__code__.co_filename) else None
            return code, value.__closure__, value.__defaults__, value.__kwdefaults__
        if self._is_own_class(value):
            return *vars(value).values(), *value.__bases__
        if issubclass(kind, _HOLDERS) or self._is_own_class(kind):
            return gc.get_referents(value)
        return [inspect.getattr_static(value, "__wrapped__", None)] if callable(value) else []

    def _is_own_class(self, value: object) -> bool:
        if not issubclass(type(value), type):
            return False
        return self._own.defines(getattr(sys.modules.get(value.__module__), "__dict__", {}))


def _instructions(code: CodeType) -> Iterator[tuple[dis.Instruction, bool]]:
    """Each with whether it may change the environment, the import system or a name in a module."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    imported: set[object] = set()
    owner, is_shared = None, False
    for at, step in enumerate(steps):
        operation, name = step.opname, step.argval
        if operation in ("STORE_ATTR", "DELETE_ATTR"):
            yield step, is_shared
        elif operation not in _BY_NAME:
            yield step, False
        elif name in ("environ", "environb") or (owner == "sys" and name in _OF_SYS):
            yield step, not _only_reads(steps[at + 1 : at + 3])
        else:
            yield step, name in _CHANGERS
        if operation.startswith("STORE_") and steps[at - 1].opname.startswith("IMPORT_"):
            imported.add(name)
        elif operation.startswith((*_VARIABLES, "IMPORT_NAME")):
            # Python 3.13 loads two variables with one instruction.
            owner = name[-1] if isinstance(name, tuple) else name
            is_shared = owner in imported or operation in ("LOAD_GLOBAL", "LOAD_NAME")


def _only_reads(following: list[dis.Instruction]) -> bool:
    first, last = following[0], following[-1]
    is_subscript = last.opname == "BINARY_SUBSCR" or last.argrepr == "[]"
    is_method = first.opname in _BY_NAME and first.argval in _READERS
    return is_subscript or is_method or first.opname == "CONTAINS_OP"


def _line(code: CodeType, step: dis.Instruction) -> SourceLine:
    number = step.positions and step.positions.lineno
    return SourceLine(code.co_filename, number or code.co_firstlineno, "")
