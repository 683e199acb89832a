"""The imports that a task makes while it runs: times them, and lets a seed make them ahead.

A task that imports public packages tells the worker which. Its later attempts are forked from a
seed that holds those, hidden, and each is revealed when the task asks for it (see `preloading`).

A task that has begun cannot start again without its seed, as a parse can, and Python cannot load
native code twice. So an import goes into the list only if the task had changed nothing before it,
and has no code that could (see `changes`). That is checked once more as the import is revealed. If
something has changed that the import may read, it is made afresh, and the task fails if that needs
native code.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import _bootstrap
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

from turbofan.bridge.parse import preloading, public
from turbofan.bridge.parse.own_code import OwnCode
from turbofan.bridge.process import child
from turbofan.bridge.task import changes
from turbofan.bridge.task.instance import log
from turbofan.protocol import control
from turbofan.protocol.reads import PathRead

MAX_ALIKE = 1000
NOTABLE_S = 0.05

_LockManager: Any = _bootstrap._ModuleLockManager  # type: ignore[attr-defined]
_OF_CONTEXT = os.fsencode(preloading.CONTEXT_PREFIX)


class ImportedTooEarly(BaseException):
    """No `Exception`, so that code which does without an optional package cannot miss it."""


class _Made(NamedTuple):
    seconds: float
    offset: int
    """Where the task's function was at the time."""


class _Thread(threading.local):
    is_importing = False
    is_in_public_import = False


class TaskImports:
    def __init__(self, own: OwnCode) -> None:
        """At the end of the parse, so that no import can pass by a hidden module."""
        self._own = own
        self._hidden = preloading.take_those_of_task()
        self._seeded = [result.step for result in self._hidden]
        self._made = {r.step: _Made(r.seconds, -1) for r in self._hidden if not r.modules}
        self._loaded_in_vain: set[str] = set()
        """The native modules of a seed that turned out not to fit."""
        self._expected = _surroundings()
        self._change: str | None = None
        """What was first found changed at an import. No later import is listed."""
        self._lost_s = 0.0
        self._others: dict[str, int] = {}
        """The modules that are not public, each with where the task's function imported it."""
        self._unlisted: dict[str, float] = {}
        """The seconds of each installed package among them, without the public ones it uses."""
        self._asked: set[str] = set()
        self._thread = _Thread()
        self._renew_lock()
        self._pid = 0
        self._code: CodeType | None = None
        self._offset = -1
        self._follow()

    def _follow(self) -> None:
        """Python takes a lock around each import that is not done yet, which leaves no frame."""
        course_of = self._course

        class Noting(_LockManager):  # type: ignore[misc]
            # Inside the lock, so that the thread that notes an import is the one that makes it.
            def __enter__(self) -> None:
                super().__enter__()
                self.course = course_of(self._name)
                try:
                    next(self.course, None)
                except BaseException:
                    super().__exit__()
                    raise

            def __exit__(self, *_: object) -> None:
                try:
                    next(self.course, None)
                finally:
                    super().__exit__()

        _bootstrap._ModuleLockManager = Noting  # type: ignore[attr-defined]
        os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    def begin(self, task: Any) -> None:
        """From now on the worker hears of this process's imports, but not of its children's."""
        self._pid, self._code = os.getpid(), _code_of(task)

    def report(self, task: Any, went_well: bool) -> None:
        """Tell the worker which imports a seed should make for this task, if that is news."""
        # A stream imports once for all its items, and its operator hides the team's code.
        if task.operator_class.__module__.startswith("turbofan."):
            return
        if slow := [name for name, seconds in self._unlisted.items() if seconds >= NOTABLE_S]:
            log.info(
                f"Each try imports {', '.join(slow)} again, since only public packages are loaded "
                f"ahead. {public.PRELOAD} adds to those."
            )
        # An attempt that defers or returns early says nothing of what the next one will import.
        is_heavy = self._public_s() >= control.WORTH_KEEPING_S or (self._seeded and self._change)
        is_news = self._lost_s or self._made.keys() != set(self._seeded)
        if not (is_heavy and is_news and (went_well or self._change)):
            return
        change = self._first_possible_change(task)
        made = list(self._made.items())
        kept = list(takewhile(lambda pair: self._comes_before(pair[1], change), made))
        if self._lost_s + sum(each.seconds for _, each in made[len(kept) :]) >= NOTABLE_S:
            cause = f"it has changed {self._change} by then"
            if change and (change.line or not self._change):
                place = f" ({change.line.quoted()})" if change.line else ""
                cause = f"its code may first change what an import does{place}"
            log.info(f"This task's imports cannot all be made ahead of it: {cause}.")
        files = (str(module.__file__) for module, _ in self._own_modules())
        child.send(
            control.TaskImported(
                tuple((step, each.seconds) for step, each in kept),
                is_final=bool(self._change),
                code=tuple(PathRead.take(file) for file in files if not public.is_installed(file)),
                alike=tuple(_alike(task, self._search())) if kept else (),
            )
        )

    def _public_s(self) -> float:
        return self._lost_s + sum(made.seconds for made in list(self._made.values()))

    def _search(self) -> changes.Search:
        return changes.Search(self._own, self._code, self._asked)

    def _own_modules(self) -> Iterator[tuple[Any, int]]:
        for name, offset in list(self._others.items()):
            if self._own.defines(getattr(module := sys.modules.get(name), "__dict__", {})):
                yield module, offset

    def _first_possible_change(self, task: Any) -> changes.Change | None:
        search = self._search()
        change = search.among(_parts(task)) or (self._code and search.within(self._code))
        search = self._search() if change else search
        for module, offset in self._own_modules():
            if change and change.offset <= offset:
                break
            if found := search.among([_top_level(module)]):
                return changes.Change(found.line, offset)
        return change

    def _comes_before(self, made: _Made, change: changes.Change | None) -> bool:
        """An import on a branch may be skipped there, and then be asked for after the change."""
        if not change:
            return True
        is_on_branch = self._code and changes.may_skip(self._code, made.offset)
        return made.offset < change.offset and not is_on_branch

    def _course(self, name: str) -> Iterator[None]:
        """Runs up to its `yield` before the import, and the rest after it."""
        with self._lock:
            if name not in sys.modules:
                self._reveal(name)
        if name in self._loaded_in_vain:
            raise ImportedTooEarly(
                f"{public.package_of(name)} was loaded ahead of this task, which had so far "
                f"changed nothing before importing it. This time it has changed {self._change}, "
                "and native code cannot be loaded again. Its next try will import it by itself."
            )
        thread, is_new = self._thread, name not in sys.modules and name not in self._asked
        self._asked.add(name)
        if not is_new or thread.is_in_public_import:
            return
        is_timed = not thread.is_importing and self._pid == os.getpid()
        was_importing, thread.is_importing = thread.is_importing, True
        if is_public := public.may_be_public(name):
            thread.is_in_public_import = True
            self._change = self._change or next(iter(self._changed()), None)
            step, offset = control.Import(name, tuple(map(str, sys.path)), "task"), self._position()
        else:
            self._others[name] = self._position()
        began, public_s = time.monotonic(), self._public_s()
        if is_timed:
            _tell(control.Importing(began, public.package_of(name)))
        try:
            yield
        finally:
            thread.is_importing, thread.is_in_public_import = was_importing, False
            if is_timed:
                _tell(control.Imported(time.monotonic()))
        if not (spec := getattr(sys.modules.get(name), "__spec__", None)):
            return
        seconds = time.monotonic() - began
        if not is_public:
            if is_timed and str(spec.origin).startswith(public.PACKAGE_FOLDERS):
                own_s = seconds - (self._public_s() - public_s)
                self._unlisted.setdefault(public.package_of(name), own_s)
        elif not public.is_public(spec, is_dependency=False):
            self._change = self._change or f"where {name} comes from"
        else:
            self._note(step, _Made(seconds, offset))

    def _note(self, step: control.Import, made: _Made) -> None:
        if self._change:
            self._lost_s += made.seconds
        else:
            self._made[step], self._expected = made, _surroundings()

    def _reveal(self, name: str) -> None:
        """With the imports before it in the seed, on which it may build."""
        while any(name in result.modules for result in self._hidden):
            result = self._hidden[0]
            is_trusted = self._thread.is_in_public_import and not self._change
            changed = [] if is_trusted else self._changed()
            read = (each for each in changed if each[0] != "$" or result.may_read(each[1:]))
            if change := next(read, None) or result.find_change(self._asked):
                self._loaded_in_vain = {n for each in self._hidden for n in each.native_modules()}
                self._change, self._hidden = change, []
                return
            self._hidden.pop(0).show()
            self._change = self._change or next(iter(changed), None)
            if name in result.modules:
                self._note(result.step, _Made(result.seconds, self._position()))
            elif not self._change:
                self._expected = _surroundings()

    def _changed(self) -> list[str]:
        now = _surroundings()
        if now == self._expected:
            return []
        names = now.keys() | self._expected.keys()
        changed = (name for name in names if now.get(name) != self._expected.get(name))
        return sorted(f"${os.fsdecode(n)}" if isinstance(n, bytes) else n for n in changed)

    def _position(self) -> int:
        frame: Any = sys._getframe()
        while frame and frame.f_code is not self._code:
            frame = frame.f_back
        if frame or self._offset >= 0:
            self._offset = frame.f_lasti if frame else sys.maxsize
        return self._offset


def _surroundings() -> dict[str | bytes, object]:
    """Without the variables that Airflow sets for each task, which a seed's imports never read."""
    environ = os.environ._data.copy().items()  # type: ignore[attr-defined]
    found = {name: value for name, value in environ if not name.startswith(_OF_CONTEXT)}
    with suppress(OSError):
        found["the working folder"] = os.getcwd()
    return found | {"sys.path": sys.path[:], "sys.meta_path": sys.meta_path[:]}


def _tell(message: control.Importing | control.Imported) -> None:
    with suppress(OSError):
        child.send(message)


def _arguments(task: Any) -> dict[str, Any]:
    return task.partial_kwargs if task.is_mapped else vars(task)  # type: ignore[no-any-return]


def _function_of(task: Any) -> object:
    return getattr(task, "python_callable", None) or _arguments(task).get("python_callable")


def _code_of(task: Any) -> CodeType | None:
    return getattr(_function_of(task), "__code__", None)


def _parts(task: Any) -> list[object]:
    """All that may run in the task."""
    templating = task.dag.user_defined_macros, task.dag.user_defined_filters
    return [task.operator_class, _function_of(task), _arguments(task), *templating]


def _top_level(module: Any) -> CodeType | None:
    with suppress(AttributeError, ImportError, OSError, SyntaxError):
        return module.__spec__.loader.get_code(module.__spec__.name)  # type: ignore[no-any-return]
    return None


def _alike(task: Any, search: changes.Search) -> Iterator[str]:
    """The DAG's tasks with the same operator and code, which will import the same."""
    kind = task.operator_class, _code_of(task)
    others = [each for each in task.dag.tasks if (each.operator_class, _code_of(each)) == kind]
    for other in others[:MAX_ALIKE]:
        if search.among(_parts(other)):
            return
        yield other.task_id
