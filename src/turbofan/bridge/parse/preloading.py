"""Public packages that a seed has imported ahead of the DAG files that will ask for them.

A seed repeats the public imports of an earlier parse, in their order. A host that is forked from
it hides those modules again, and reveals each when the file comes to import it. So the file sees
what it would see in a new interpreter, only sooner. If it asks for anything else first, or has
changed something that the import could have read, the seed does not fit: the host gives up, and
the worker parses the file without the seed.

After the file's imports, a seed may make those of a task. They stay hidden through the parse, and
`bridge.task.imports` reveals them.
"""

import builtins
import importlib
import mmap
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import psutil

from turbofan.bridge.parse import public
from turbofan.bridge.parse.own_code import OwnCode
from turbofan.protocol.control import Import
from turbofan.protocol.reads import PathRead, Read, first_change

CONTEXT_PREFIX = "AIRFLOW_CTX_"
"""Of the variables that Airflow sets for each task."""
_ALL_VARIABLES = "="
"""No variable can have this name."""


@dataclass(frozen=True, slots=True)
class Result:
    """What one import did to the process."""

    step: Import
    seconds: float
    modules: dict[str, ModuleType]
    sought: frozenset[str]
    """Those modules, and the optional ones that it looked for in vain."""
    exports: list[tuple[dict[str, Any], str, Any]]
    """The names that it added to packages that were loaded: submodules, and what they load late."""
    path: list[str]
    environ: dict[str, str]
    variables: set[str]
    """Those that its Python code read."""
    made_at: float

    def show(self) -> None:
        for names, name, value in self.exports:
            names.setdefault(name, value)
        if tuple(self.path) != self.step.path:
            sys.path[:] = self.path
        os.environ.update(self.environ)
        sys.modules.update(self.modules)

    def native_modules(self) -> Iterator[str]:
        for name, module in self.modules.items():
            if _file_of(module).endswith(tuple(EXTENSION_SUFFIXES)):
                yield name

    def may_read(self, variable: str) -> bool:
        """Native code reads the environment unseen, but has to hold the variable's name."""
        if not self.variables.isdisjoint((variable, _ALL_VARIABLES)):
            return True
        libraries = (each.path for each in psutil.Process().memory_maps() if ".so" in each.path)
        return any(_holds(library, os.fsencode(variable)) for library in libraries)

    def find_change(self, imported: Collection[str]) -> str | None:
        """For a task, what this import would now find to be otherwise."""
        for name in self.sought:
            # All packages that one version of Cython has compiled put the same module there.
            is_exempt = name in imported or public.is_of_python(name) or name.startswith("_cython_")
            if name in sys.modules and not is_exempt:
                return f"sys.modules[{name!r}]"
        for path in filter(None, (read.change() for read in reads if not _lists_own_code(read))):
            if os.path.join(path, "") not in public.PACKAGE_FOLDERS:
                return path
            # A package that is installed while the task runs is most often none of these.
            tops = (os.path.join(path, name.partition(".")[0]) for name in self.sought)
            for file in (*map(_file_of, self.modules.values()), *tops):
                with suppress(OSError):
                    if os.stat(file).st_ctime > self.made_at:
                        return file
        return None


_results: list[Result] = []
reads: list[Read] = []
"""What the seed's imports found on the disk."""


def preload(step: Import, sought: list[str]) -> None:
    """In a seed. The watch adds to `sought` while the import runs."""
    sought.clear()
    sys.path[:] = step.path
    modules, environ, began = set(sys.modules), dict(os.environ), time.monotonic()
    packages = [(names, set(names)) for names in _packages()]
    # The file's own import meets the same error.
    with suppress(Exception), _noting_variables() as variables:
        importlib.import_module(step.module)
    added = {name: module for name, module in sys.modules.items() if name not in modules}
    changed = dict(os.environ.items() - environ.items())
    seconds, tried = time.monotonic() - began, frozenset((*added, *sought))
    exports = [(names, name, names[name]) for names, old in packages for name in names.keys() - old]
    path, now = list(sys.path), time.time()
    _results.append(Result(step, seconds, added, tried, exports, path, changed, variables, now))


def context_read() -> str | None:
    """A variable by which one of the task's imports has asked which task is running."""
    names = (name for each in _results if each.step.importer == "task" for name in each.variables)
    return next((name for name in names if name.startswith(CONTEXT_PREFIX)), None)


@contextmanager
def _noting_variables() -> Iterator[set[str]]:
    kind: Any = type(os.environ)
    names, get, iterate = set[str](), kind.__getitem__, kind.__iter__

    def get_and_note(environ: Any, name: Any) -> Any:
        names.add(os.fsdecode(name))
        return get(environ, name)

    def iterate_and_note(environ: Any) -> Any:
        names.add(_ALL_VARIABLES)
        return iterate(environ)

    kind.__getitem__, kind.__iter__ = get_and_note, iterate_and_note
    try:
        yield names
    finally:
        kind.__getitem__, kind.__iter__ = get, iterate


@contextmanager
def surroundings_restored() -> Iterator[None]:
    """What the imports do to the path and the environment takes effect when they are revealed."""
    path, environ = list(sys.path), dict(os.environ)
    yield
    sys.path[:] = path
    for name in os.environ.keys() - environ.keys():
        del os.environ[name]
    os.environ.update(environ.items() - os.environ.items())


def hide() -> None:
    """In a host that was forked from a seed."""
    for result in reversed(_results):
        for names, name, _ in result.exports:
            names.pop(name, None)
        for name in result.modules:
            sys.modules.pop(name, None)


def take_those_of_task() -> list[Result]:
    """After the parse. The standard library's share is shown at once, since any code may ask for
    one of its modules, and would reveal a whole package with it."""
    left = []
    for result in _results:
        if result.step.importer == "task":
            modules = {n: m for n, m in result.modules.items() if not public.is_of_python(n)}
            sys.modules.update({n: m for n, m in result.modules.items() if n not in modules})
            for names, name, value in result.exports:
                if public.is_of_python(names.get("__name__", "")):
                    names.setdefault(name, value)
            left.append(replace(result, modules=modules))
    return left


class Hidden:
    """The imports that a parse has yet to ask for."""

    def __init__(self, own: OwnCode, give_up: Callable[[int], NoReturn]) -> None:
        self._own = own
        self._give_up = give_up
        self._revealed = 0
        self._finders = list(sys.meta_path)
        self._import = builtins.__import__
        self._exposed: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
        """Each namespace that the team's code could patch, with a copy from before it could."""
        if _results:
            builtins.__import__ = self._import_and_note

    def __bool__(self) -> bool:
        return self._revealed < len(_results)

    def reveal(self, step: Import, spec: ModuleSpec) -> tuple[ModuleType | None, float]:
        """The module, unless its import failed, and how long that import took in the seed."""
        result = _results[self._revealed]
        module = result.modules.get(spec.name)
        if (
            step != result.step
            or getattr(getattr(module, "__spec__", spec), "origin", None) != spec.origin
            or not sys.modules.keys().isdisjoint(result.sought)
            or self._is_tampered_with()
        ):
            self.give_up()
        result.show()
        for names, name, value in result.exports:
            if id(names) in self._exposed:
                self._exposed[id(names)][1].setdefault(name, value)
        self._revealed += 1
        if not self:
            builtins.__import__ = self._import
        return module, result.seconds

    def end(self, is_repeatable: bool) -> None:
        """The file has run. Only a task's imports may be left, and only if they still fit."""
        if not self:
            return
        left = _results[self._revealed :]
        if (
            (left[0].step.importer, left[0].step.path) != ("task", tuple(map(str, sys.path)))
            or not is_repeatable
            or any(not sys.modules.keys().isdisjoint(result.modules) for result in left)
            or self._is_tampered_with()
        ):
            self.give_up()
        builtins.__import__ = self._import

    def is_outdated(self) -> bool:
        return first_change(reads) is not None

    def give_up(self) -> NoReturn:
        self._give_up(self._revealed)

    def _is_tampered_with(self) -> bool:
        return (
            sys.meta_path != self._finders
            or builtins.__import__ != self._import_and_note
            or any(_is_patched(names, copy) for names, copy in self._exposed.values())
        )

    def _import_and_note(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = self._import(name, globals, locals, fromlist, level)
        if self and not level and self._own.defines(globals or {}):
            parts = name.split(".")
            reached = [".".join(parts[: count + 1]) for count in range(len(parts))]
            for each in (*reached, *(f"{name}.{item}" for item in fromlist or ())):
                self._expose(sys.modules.get(each))
        return module

    def _expose(self, module: object) -> None:
        if not isinstance(module, ModuleType) or self._own.defines(vars(module)):
            return
        for names in (vars(module), *([sys.modules] if module is sys else [])):
            if id(names) not in self._exposed:
                self._exposed[id(names)] = names, dict(names)


def _is_patched(names: dict[str, Any], copy: dict[str, Any]) -> bool:
    if any(names.get(name) is not value for name, value in copy.items()):
        return True
    # Imports add modules, and a module with `__getattr__` adds the names that it loads late.
    if len(names) == len(copy) or names is sys.modules or "__getattr__" in names:
        return False
    added = (name for name in names.keys() - copy.keys() if not name.startswith("__"))
    return any(not isinstance(names[name], ModuleType) for name in added)


def _holds(file: str, text: bytes) -> bool:
    """True also if the file cannot be read."""
    with suppress(OSError), open(file, "rb") as opened:
        return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ).find(text) >= 0
    return True


def _lists_own_code(read: Read) -> bool:
    """To find a package's version, Python lists all of `sys.path`, where DAG files come and go."""
    is_listing = isinstance(read, PathRead) and read.listed and read.path in sys.path
    return is_listing and not public.is_installed(os.path.join(read.path, ""))


def _file_of(module: object) -> str:
    is_module = issubclass(type(module), ModuleType)
    return str(object.__getattribute__(module, "__dict__").get("__file__")) if is_module else ""


def _packages() -> Iterator[dict[str, Any]]:
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")
            if "__path__" in names or "__getattr__" in names:
                yield names
