"""Finds the team's code that may change what an import does, before a task comes to that import.

Watching a task shows only what it did that time. It may set a variable on one day of the month, so
this reads the code that it can reach, on every branch. A name stands for everything of that name
in the team's modules and classes. A module that this attempt did not import cannot be read, and
so counts as a change. Finding too much only costs the task its seed.
"""

import dis
import gc
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from turbofan.bridge.parse import public
from turbofan.bridge.parse.own_code import OwnCode, SourceLine

_CHANGERS = frozenset(
    """
    __import__ addsitedir chdir dictConfig exec_module fchdir fileConfig import_module
    import_string load_dotenv load_module putenv reload run_module run_path sched_setaffinity
    setLoggerClass setlocale unsetenv
    """.split()  # noqa: SIM905
)
_BUILTIN_CHANGERS = ("delattr", "eval", "exec", "patch", "setattr", "vars")
_CHANGERS_OF_MODULES = ("__dict__", "seed")
"""These are harmless on a local object."""
_OF_SYS = ("meta_path", "modules", "path", "path_hooks")
_READERS = ("copy", "get", "items", "keys", "values")
_SUBJECTS = (os.environ, os.environb, os.chdir, os.putenv, sys.meta_path, sys.modules, sys.path)
_HOLDERS = (
    *(CellType, MethodType, classmethod, partial, property, staticmethod),
    *(dict, frozenset, list, set, tuple),
)
_VARIABLES = ("LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")
_BY_NAME = ("IMPORT_FROM", "LOAD_ATTR", "LOAD_GLOBAL", "LOAD_METHOD", "LOAD_NAME")


class Change(NamedTuple):
    line: SourceLine | None
    offset: int = -1
    """In the function that was searched, the instruction before which it cannot happen."""


class Search:
    """Skips what it has seen before, so ask no more once it has found a change."""

    def __init__(self, own: OwnCode, but: CodeType | None, asked: Container[str]) -> None:
        """`but` is left to `within`. `asked` has the modules that the task tried to import."""
        self._own = own
        self._asked = asked
        self._seen: dict[int, object] = {id(but): but}
        self._named: defaultdict[str, list[object]] = defaultdict(list)
        self._packages: dict[str, str] = {}
        """The package of each of the team's files."""
        self._note_own_modules()

    def _note_own_modules(self) -> None:
        for module in list(sys.modules.values()):
            names = vars(module) if type(module) is ModuleType else {}
            if self._own.defines(names) and names["__file__"] not in self._packages:
                self._packages[names["__file__"]] = names.get("__package__") or ""
                for owner in (module, *filter(self._is_own_class, list(names.values()))):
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
            for step, is_change in self._instructions(value):
                if is_change:
                    return Change(_line(value, step))
                # A module's functions run only if something names them.
                if value.co_name != "<module>" or step.opname in _BY_NAME:
                    waiting += self._reached(step)
        return None

    def within(self, code: CodeType) -> Change | None:
        """The first in this function, or in what it names."""
        for step, is_change in self._instructions(code):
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

    def _instructions(self, code: CodeType) -> Iterator[tuple[dis.Instruction, bool]]:
        """Each with whether it may change the environment, the import system or a module."""
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        imported: set[object] = set()
        owner, is_shared = None, False
        for at, step in enumerate(steps):
            operation, name = step.opname, step.argval
            if operation in ("STORE_ATTR", "DELETE_ATTR"):
                yield step, is_shared
            elif operation == "IMPORT_NAME":
                level, members = steps[at - 2].argval, steps[at - 1].argval
                # At the top of a module, the branch that was not taken is most often for typing.
                is_read = self._follow_import(code, name, level, members or ())
                yield step, not is_read and code.co_name != "<module>"
            elif operation not in _BY_NAME:
                yield step, False
            elif name in ("environ", "environb") or (owner == "sys" and name in _OF_SYS):
                yield step, not _only_reads(steps[at + 1 : at + 3])
            elif name in _BUILTIN_CHANGERS:
                yield step, operation in (*_GLOBALS, "IMPORT_FROM") or owner in ("mock", "unittest")
            else:
                yield step, name in _CHANGERS or (is_shared and name in _CHANGERS_OF_MODULES)
            if operation.startswith("STORE_") and steps[at - 1].opname.startswith("IMPORT_"):
                imported.add(name)
            elif operation.startswith((*_VARIABLES, "IMPORT_NAME")):
                # Python 3.13 loads two variables with one instruction.
                owner = name[-1] if isinstance(name, tuple) else name
                is_shared = owner in imported or operation in _GLOBALS

    def _follow_import(self, code: CodeType, name: str, level: int, members: Iterable[str]) -> bool:
        """Returns whether all that this statement would run is public, or is there to be read."""
        if level:
            package = self._packages.get(code.co_filename, "").rsplit(".", level - 1)[0]
            name = f"{package}.{name}".rstrip(".")
        if public.may_be_public(name) or public.package_of(name) == "turbofan":
            return True
        if (names := getattr(sys.modules.get(name), "__dict__", None)) is None:
            return name in self._asked
        if "__file__" in names and not self._own.defines(names):
            # As in a parse, an installed package that is not public counts as the team's.
            for each, module in list(sys.modules.items()):
                if type(module) is ModuleType and public.package_of(each) == public.package_of(
                    name
                ):
                    self._own.installed_files.add(str(vars(module).get("__file__")))
            self._note_own_modules()
        return all(member in names or member == "*" for member in members)


def may_skip(code: CodeType, offset: int) -> bool:
    """Whether the function has a way past this instruction."""
    jumps = (step for step in dis.get_instructions(code) if step.opcode in dis.hasjrel)
    return any(jump.offset < offset < jump.argval for jump in jumps)


def _only_reads(following: list[dis.Instruction]) -> bool:
    first, last = following[0], following[-1]
    is_subscript = last.opname == "BINARY_SUBSCR" or last.argrepr == "[]"
    is_method = first.opname in _BY_NAME and first.argval in _READERS
    return is_subscript or is_method or first.opname == "CONTAINS_OP"


def _line(code: CodeType, step: dis.Instruction) -> SourceLine:
    number = step.positions and step.positions.lineno
    return SourceLine(code.co_filename, number or code.co_firstlineno, "")
