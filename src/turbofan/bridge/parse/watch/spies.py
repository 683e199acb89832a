"""Hears of what Python and the standard library do during a parse, and of nothing after it.

Most of it comes as audit events. The few functions that raise none are replaced by spies, in
every module that has imported them, and are put back when the parse ends.
"""

import _thread
import functools
import importlib.util
import operator
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import _bootstrap
from importlib.machinery import ModuleSpec
from itertools import islice
from types import FrameType, ModuleType
from typing import Any, Protocol

import wrapt

_SILENT = """
    access fstatvfs getloadavg getpid getppid getrandom lstat readlink register_at_fork stat
    statvfs urandom
"""
# These audit events stay inside the process, or lead to others that say what was read.
_HARMLESS = frozenset(
    """
    array.__new__ builtins.id code.__new__ compile exec function.__new__ gc.get_objects
    gc.get_referents gc.get_referrers glob.glob glob.glob/2 import marshal.dumps marshal.load
    marshal.loads object.__delattr__ object.__getattr__ object.__setattr__ os.walk
    pathlib.Path.glob pathlib.Path.rglob pathlib.Path.walk pickle.find_class socket.gethostname
    sys._current_frames sys._getframe sys._getframemodulename sys.addaudithook sys.excepthook
    sys.setprofile sys.settrace sys.unraisablehook time.sleep
    """.split()  # noqa: SIM905
)


class Listener(Protocol):
    @property
    def is_listening(self) -> bool: ...

    def hear(self, event: str, args: tuple[Any, ...], frame: FrameType) -> None:
        """An audit event, or a call of a silent function under a name such as `os.stat`."""

    def search(self, name: str, folders: list[str] | None) -> None:
        """An import is about to look for a module."""

    def load(self, spec: ModuleSpec, load: Callable[[ModuleSpec], Any]) -> Any:
        """An import has found a module. Returns it, loaded."""


_listener: Listener | None = None


class _Spy(wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    """Code may keep it where it cannot be replaced, so it passes for its function."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _listener and _listener.is_listening:
            subject = args[0] if args else kwargs.get("path")
            _listener.hear(
                _EVENTS[self.__wrapped__], (subject, kwargs.get("dir_fd")), sys._getframe(1)
            )
        return self.__wrapped__(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ((self.__wrapped__,), 0)


_EVENTS = {getattr(os, name): f"os.{name}" for name in _SILENT.split() if hasattr(os, name)}
_EVENTS[_thread.start_new_thread] = "_thread.start_new_thread"
_spies = list(map(_Spy, _EVENTS))
_spy_for = {id(known): spy for spy in _spies for known in (spy, spy.__wrapped__)}
_bindings: list[tuple[dict[str, Any], str, _Spy]] = []
"""Each global name, in any module, for one of the silent functions."""
_noted: dict[int, object] = {}


def note_module(module: object) -> None:
    """Call for each module once it is loaded."""
    if id(module) in _noted or not issubclass(type(module), ModuleType):
        return
    _noted[id(module)] = module
    names = object.__getattribute__(module, "__dict__")
    if _spy_for.keys().isdisjoint(map(id, names.values())):
        return
    for name, value in list(names.items()):
        if (spy := _spy_for.get(id(value))) is not None:
            _bindings.append((names, name, spy))


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    global _listener
    load, find, seed = _bootstrap._load_unlocked, _bootstrap._find_spec, random.Random.seed  # type: ignore[attr-defined]

    def find_and_tell(name: str, path: Any, target: Any = None) -> Any:
        listener.search(name, path)
        return find(name, path, target)

    def seed_and_tell(self: random.Random, a: Any = None, version: int = 2) -> None:
        if _listener and _listener.is_listening:
            listener.hear("random.seed", (self, a), sys._getframe(1))
        seed(self, a, version)

    with ExitStack() as undo:
        for owner, name, original, replacement in (
            (_bootstrap, "_load_unlocked", load, lambda spec: listener.load(spec, load)),
            (_bootstrap, "_find_spec", find, find_and_tell),
            (importlib.util, "_find_spec", find, find_and_tell),
            (random.Random, "seed", seed, seed_and_tell),
        ):
            setattr(owner, name, replacement)
            undo.callback(_put_back, owner, name, replacement, original)
        for names, name, spy in _bindings:
            if names.get(name) is spy.__wrapped__:
                names[name] = spy
        # An audit hook cannot be removed, so it is turned into a built-in that does nothing.
        hook: Any = functools.partial(_audit)
        sys.addaudithook(hook)
        _listener, known = listener, len(sys.modules)
        try:
            yield
        finally:
            _listener = None
            hook.__setstate__((operator.is_, (), None, None))
            # These include the DAG file and the plugins, which no import has loaded.
            for module in islice(reversed(sys.modules.values()), max(len(sys.modules) - known, 0)):
                note_module(module)
            for names, name, spy in _bindings:
                if names.get(name) is spy:
                    names[name] = spy.__wrapped__


def _put_back(owner: Any, name: str, replacement: Any, original: Any) -> None:
    """Unless the DAG file has put something of its own there."""
    if getattr(owner, name) is replacement:
        setattr(owner, name, original)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _HARMLESS and _listener and _listener.is_listening:
        _listener.hear(event, args, sys._getframe(1))
