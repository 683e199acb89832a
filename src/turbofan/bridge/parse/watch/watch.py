"""Watches a parse, to decide whether tasks can share it.

A parse is shared only when all that it did is known to be safe: it computed, it read files that
the worker can check again, and it imported public packages. Anything else is a hazard, and then
the parse serves one task. `spies` reports most of what happens at the moment when it does. Native
code and draws from a random generator leave only signs, which are looked for afterwards.

What a public package does while it is imported is trusted (see `public`). The watch lists those
imports, so that a seed can make them ahead of the next parse (see `preloading`).
"""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

from turbofan.bridge.parse import public
from turbofan.bridge.parse.own_code import CodeLocation, OwnCode
from turbofan.bridge.parse.preloading import Hidden
from turbofan.bridge.parse.timeline import ParseTimeline
from turbofan.bridge.parse.watch import chance, hazards, native, spies
from turbofan.bridge.parse.watch.files import Files, last_standard_call
from turbofan.bridge.parse.watch.hazards import Hazard
from turbofan.bridge.parse.watch.leftovers import Holdings
from turbofan.protocol.control import Import

_SURROUNDINGS = ("os.putenv", "os.unsetenv", "os.chdir")
_NEW_THREAD = ("_thread.start_new_thread", "_thread.start_joinable_thread")
# Public packages use these to survive a fork.
_HARMLESS_IN_LIBRARIES = ("os.getpid", "os.getppid", "os.register_at_fork")
_DRAWS = "random"
"""Stands among the names of packages for the generators of `chance`."""


def prepare() -> None:
    """In the zygote, once its imports are done."""
    for module in list(sys.modules.values()):
        spies.note_module(module)
        native.note_module(vars(module).get("__spec__") if hasattr(module, "__dict__") else None)
    native.forget_use()


class _Thread(threading.local):
    is_in_watch = False
    """The watch's own code is running, and must not hear of itself."""
    is_in_public_import = False


class ParseWatch:
    def __init__(
        self,
        own: OwnCode,
        timeline: ParseTimeline,
        hidden: Hidden | None = None,
        suspects: Collection[str] = (),
    ) -> None:
        """`suspects` left signs in the last parse, so this one looks for them after each line."""
        self._own = own
        self._timeline = timeline
        self._hidden = hidden
        self._suspects = suspects
        self._thread = _Thread()
        self._expected = Holdings.now()
        self._opened: dict[str | None, CodeLocation | None] = {}
        """Where each file was opened, and under "" where a thread was started."""
        self._generators = chance.state()
        self._hazards: dict[Hazard, CodeLocation | None] = {}
        self._last_line: CodeLocation | None = None
        self._importing = ""
        self.files = Files(own)
        self.sought: list[str] = []
        """Each module that an import looked for, whether or not it was found."""
        self.signs: list[str] = []
        self.imports: dict[Import, float] = {}
        """The public imports that a seed could make, with the seconds that each took."""
        self.is_repeatable = True
        """A public import would come out the same in a process that has done nothing else."""

    @contextmanager
    def active(self) -> Iterator[None]:
        native.forget_use()
        tracer = sys.gettrace()
        try:
            with spies.reporting_to(self):
                if self._suspects and not tracer:
                    sys.settrace(self._trace_call)
                yield
        finally:
            self._stop_tracing()
        self._look_for_signs(None)

    def unshared(self) -> str | None:
        """Why the parse can serve only one task. Ask once it has ended."""
        if self._hazards:
            return _sentence(*self._first(self._hazards))
        if leftover := self._expected.leftover():
            return _sentence(
                Hazard(f"leaves {leftover.name} behind"), self._opened.get(leftover.key)
            )
        return None

    def unchecked(self) -> str | None:
        """What the parse learnt that cannot be checked for changes."""
        inputs = {hazard: place for hazard, place in self._hazards.items() if hazard.is_input}
        return _sentence(*self._first(inputs)) if inputs else None

    def note(self, hazard: Hazard, frame: FrameType | None) -> None:
        if hazard not in self._hazards:
            self._hazards[hazard] = self._own.place(frame)

    # What `spies` reports.

    @property
    def is_listening(self) -> bool:
        return not self._thread.is_in_watch

    def hear(self, event: str, args: tuple[Any, ...], frame: FrameType) -> None:
        self._thread.is_in_watch = True
        try:
            if self._thread.is_in_public_import:
                hazard = self._hear_from_public_import(event, args, frame)
            else:
                hazard = self._hear(event, args, frame)
            if hazard:
                self.note(hazard, frame)
        finally:
            self._thread.is_in_watch = False

    def search(self, name: str, folders: list[str] | None) -> None:
        self.sought.append(name)
        with self._deaf():
            self.files.search(name, folders)

    def load(self, spec: ModuleSpec, load: Callable[[ModuleSpec], Any]) -> Any:
        thread, was_public = self._thread, self._thread.is_in_public_import
        if thread.is_in_watch:
            return load(spec)
        with self._deaf():
            is_public = not self._own.is_in_bundle(spec.origin or "") and public.is_public(
                spec, is_dependency=was_public and _is_import_statement(sys._getframe(2))
            )
            if spec.has_location and spec.origin:
                if not is_public:
                    self._own.installed_files.add(spec.origin)
                self.files.module(spec.origin)
        if was_public and not is_public:
            self.is_repeatable = False
        if is_public and not was_public:
            return self._import_public(spec, load)
        return self._load(spec, load, is_public)

    def _hear(self, event: str, args: tuple[Any, ...], frame: FrameType) -> Hazard | None:
        if event in Files.EVENTS:
            if event == "open" and isinstance(args[0], str):
                self._opened[os.path.realpath(args[0])] = self._own.place(frame)
            return self.files.hear(event, args, frame)
        if event == "turbofan.request" and args[0].startswith(("Get", "Mask")):
            return None  # The worker notes the answer, and asks again before each attempt.
        if event.startswith("turbofan."):
            return hazards.of_event(event)
        if event in _SURROUNDINGS:
            self.is_repeatable = False
        elif event in _NEW_THREAD:
            self._opened.setdefault("", self._own.place(frame))
        elif event not in _HARMLESS_IN_LIBRARIES or self._is_for_own_code(frame):
            return None if _is_platforms(frame) else hazards.of_event(event)
        return None

    def _is_for_own_code(self, frame: FrameType) -> bool:
        """`logging` asks for the process id too, but only to put it in a record."""
        _, caller = last_standard_call("", frame)
        is_logging = frame.f_globals.get("__name__") == "logging"
        return bool(caller and self._own.has(caller.f_code.co_filename)) and not is_logging

    def _hear_from_public_import(
        self, event: str, args: tuple[Any, ...], frame: FrameType
    ) -> Hazard | None:
        if event in Files.EVENTS:
            self.files.hear(event, args, frame)
        elif event == "random.seed" and args[1] is None:
            chance.keep_fresh(args[0])
        elif event == "ctypes.dlopen" and args[0] and not str(args[0]).startswith("libc."):
            native.note_library(os.fsdecode(args[0]), self._importing)
        elif event.startswith("turbofan.") and args != ("MaskSecret",):
            self.is_repeatable = False
            return self._hear(event, args, frame)
        elif event in ("socket.connect", "socket.sendto"):
            self.is_repeatable = False
            return hazards.NETWORK
        return None

    # Imports.

    def _import_public(self, spec: ModuleSpec, load: Callable[[ModuleSpec], Any]) -> Any:
        """The outermost of a chain of public imports."""
        if threading.current_thread() is not threading.main_thread():
            self.is_repeatable = False
        with self._deaf():
            is_platforms = spec.name.startswith("turbofan.") or not self._own.place(sys._getframe())
            step = Import(
                spec.name, tuple(map(str, sys.path)), "platform" if is_platforms else "file"
            )
            if self._hidden:
                # What could not be checked may have changed a file since the worker looked.
                if not self.is_repeatable or (self._hazards and self._hidden.is_outdated()):
                    self._hidden.give_up()
                module, self.imports[step] = self._hidden.reveal(step, spec)
                if module:
                    return module
            self._look_for_signs(self._last_line)
            holdings, began, tracer = Holdings.now(), time.monotonic(), sys.gettrace()
        self._importing = public.package_of(spec.name)
        if tracer == self._trace_call:
            sys.settrace(None)
        try:
            with self._timeline.importing(step):
                return self._load(spec, load, True)
        finally:
            with self._deaf():
                if self.is_repeatable:
                    self.imports.setdefault(step, time.monotonic() - began)
                self._expected = self._expected.with_harmless(holdings, Holdings.now())
                self._generators = chance.state()
                # Collecting garbage would run the native code of the package's objects.
                gc.freeze()
                native.forget_use()
            if tracer == self._trace_call and self._suspects:
                sys.settrace(tracer)

    def _load(self, spec: ModuleSpec, load: Callable[[ModuleSpec], Any], is_public: bool) -> Any:
        was_public, self._thread.is_in_public_import = self._thread.is_in_public_import, is_public
        try:
            module = load(spec)
        finally:
            self._thread.is_in_public_import = was_public
        with self._deaf():
            spies.note_module(module)
            native.note_module(spec)
            if not is_public and native.is_unknown(spec):
                self.note(hazards.of_native_code(public.package_of(spec.name)), sys._getframe())
        return module

    # Signs.

    def _look_for_signs(
        self, place: CodeLocation | None, among: Collection[str] | None = None
    ) -> None:
        signs = native.used(among)
        if (among is None or _DRAWS in among) and chance.state() != self._generators:
            signs.append(_DRAWS)
        for sign in signs:
            hazard = hazards.CHANCE if sign == _DRAWS else hazards.of_native_code(sign)
            self._hazards.setdefault(hazard, place)
            self.signs.append(sign)
        if signs:
            self._stop_tracing()

    def _trace_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        return self._trace_line if self._own.has(frame.f_code.co_filename) else None

    def _trace_line(self, frame: FrameType, event: str, arg: Any) -> Any:
        if not self._suspects:
            return None
        with self._deaf():
            self._look_for_signs(self._last_line, self._suspects)
            self._last_line = self._own.place(frame.f_back if event == "return" else frame)
        return self._trace_line

    def _stop_tracing(self) -> None:
        self._suspects = ()
        if sys.gettrace() == self._trace_call:
            sys.settrace(None)

    @staticmethod
    def _first(found: dict[Hazard, CodeLocation | None]) -> tuple[Hazard, CodeLocation | None]:
        """At the first line that has any, the last: `mkdtemp` draws a name, then makes a folder."""
        place = next(filter(None, found.values()), None)
        return [hazard for hazard, at in found.items() if at == place][-1 if place else 0], place

    @contextmanager
    def _deaf(self) -> Iterator[None]:
        was_in_watch, self._thread.is_in_watch = self._thread.is_in_watch, True
        try:
            yield
        finally:
            self._thread.is_in_watch = was_in_watch


def _sentence(hazard: Hazard, place: CodeLocation | None) -> str:
    return f"it {hazard.deed}" + (f" ({place})" if place else "")


def _is_import_statement(frame: FrameType | None) -> bool:
    """As opposed to `import_module`, by which a package loads the plugins that it finds."""
    while frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name != "import_module"


def _is_platforms(frame: FrameType) -> bool:
    """Whether Turbofan itself did this, as when it opens a socket to ask for a Variable."""
    _, caller = last_standard_call("", frame)
    return caller is not None and str(caller.f_globals.get("__name__")).startswith("turbofan.")
