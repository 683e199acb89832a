"""Notes what a parse reads and leaves behind, to decide whether tasks can share it."""

import dis
import functools
import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import _bootstrap
from importlib.machinery import ModuleSpec
from types import CodeType
from typing import Any

from turbofan.bridge.parse import origins
from turbofan.bridge.parse.leftovers import Holdings
from turbofan.bridge.patches.hooks import after_import
from turbofan.worker.parses.inputs import PathRead

MAX_READS = 5000
THREAD_EXIT_S = 0.02

_NETWORK, _SUBPROCESS = "uses the network", "runs a subprocess"
_UNCHECKED_EVENTS = {
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.getaddrinfo"), _NETWORK),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), _SUBPROCESS),
    **dict.fromkeys(("os.fork", "os.forkpty"), _SUBPROCESS),
    "sqlite3.connect": "opens a SQLite database",
}
_SETUP_EVENTS = ("os.putenv", "os.unsetenv", "os.chdir")
# Each with the argument that is the new path.
_MAKING_EVENTS = {"os.mkdir": 0, "os.rename": 1, "os.link": 1, "os.symlink": 1}
_CLOCK_READS = frozenset({"now", "today", "utcnow"})
# These reach a server or a file from native code, which raises no audit event.
_NATIVE_CLIENTS = {
    "cx_Oracle": ("connect",),
    "duckdb": ("connect", "sql", "execute", "query"),
    "grpc": ("insecure_channel", "secure_channel"),
    "ibm_db": ("connect", "pconnect"),
    "mariadb": ("connect",),
    "mysql.connector": ("connect",),
    "MySQLdb": ("connect",),
    "oracledb": ("connect",),
    "psycopg": ("connect",),
    "psycopg2": ("connect",),
    "pymssql": ("connect",),
    "pyodbc": ("connect",),
}
_VOLATILE = ("/dev/", "/proc/", "/sys/")
# What libraries read on import to learn about the machine.
_SYSTEM_FILES = (
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/ssl/",
    "/etc/timezone",
    "/usr/lib/",
    "/usr/share/",
)

_watch: "Watch | None" = None


class Watch:
    """What installed packages do while they are imported does not stop the sharing.

    But a package that takes a value from outside, as a team's own library may, is not among the
    `early_imports`, which stay loaded from run to run. Nor is any after it, which may import it.
    """

    def __init__(self, root: str = "") -> None:
        self._root = root and os.path.join(root, "")
        self._reads: dict[tuple[str, bool], PathRead] = {}
        self._made: dict[str, None] = {}
        self._temporary: list[str] = []
        self._expected = Holdings.now()
        self._loading: list[bool] = []
        """For each import in progress, whether the module is an installed one."""
        self._own = threading.local()
        self._is_pristine = True
        """Each import so far would have come out the same at an earlier time."""
        self.unchecked: str | None = None
        self.import_times: dict[str, float] = {}
        self.early_imports: list[str] = []
        self.importing: str | None = None

    @property
    def reads(self) -> tuple[PathRead, ...]:
        made = (PathRead(path, False, (), made=True) for path in self._made)
        return *self._reads.values(), *(read for read in made if not read.has_changed())

    @contextmanager
    def active(self) -> Iterator[None]:
        global _watch
        _install()
        _watch = self
        sys.meta_path.append(_Misses)
        try:
            yield
        finally:
            _watch = None
            sys.meta_path.remove(_Misses)

    def leftover(self) -> str | None:
        """Name what was left that makes a fork unsafe."""
        if self._expected.first_addition():
            # An unreachable object may still hold a descriptor, and a joined thread lingers.
            gc.collect()
            deadline = time.monotonic() + THREAD_EXIT_S
            while self._expected.first_addition() == "a native thread":
                if time.monotonic() > deadline:
                    break
                time.sleep(0.001)
            if addition := self._expected.first_addition():
                return addition
        kept = next(filter(os.path.lexists, self._temporary), None)
        return kept and f"a temporary file ({kept})"

    def note_outside_value(self) -> None:
        self._is_pristine &= not self._is_in_package()

    def cannot_check(self, what: str) -> None:
        if what == _NETWORK:
            self.note_outside_value()
        if not self.unchecked and not self._is_in_package():
            file, line = origins.caller()
            self.unchecked = f"it {what}" + (f" ({os.path.basename(file)}:{line})" if file else "")

    def read(self, path: Any, listed: bool = False) -> None:
        if not self._is_in_package() and (path := self._checkable(path)):
            self._take(path, listed)

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            self._open(args[0], args[2])
        elif event == "exec":
            if self._is_pristine and self._is_in_package() and _reads_clock(args[0]):
                self.note_outside_value()
        elif event in ("os.listdir", "os.scandir"):
            # An import depends on the few names that it looks for, which are noted apart.
            if not sys._getframe(2).f_code.co_filename.startswith("<frozen importlib"):
                self.read("." if args[0] is None else args[0], listed=True)
        elif event in _UNCHECKED_EVENTS:
            self.cannot_check(_UNCHECKED_EVENTS[event])
        elif self._is_in_package():
            return
        elif event in _MAKING_EVENTS:
            self._make(args[_MAKING_EVENTS[event]])
        elif event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            self._temporary.append(os.path.abspath(os.fsdecode(args[0])))
        elif event in _SETUP_EVENTS:
            self._is_pristine = False

    def load(self, spec: ModuleSpec, load: Callable[[ModuleSpec], Any]) -> Any:
        place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        is_installed = not (os.path.isabs(place) and self._is_users(place))
        is_outermost = is_installed and not any(self._loading)
        if not is_installed:
            self._is_pristine &= not any(self._loading)
        if is_outermost:
            before, began, self.importing = Holdings.now(), time.monotonic(), spec.name
        self._loading.append(is_installed)
        try:
            self.read(place)
            module = load(spec)
            if is_outermost and self._is_pristine:
                self.early_imports.append(spec.name)
            return module
        finally:
            self._loading.pop()
            if is_outermost:
                self.import_times[spec.name], self.importing = time.monotonic() - began, None
                self._expected = self._expected.with_harmless(before, Holdings.now())

    def _open(self, path: Any, flags: int) -> None:
        is_read = flags & os.O_ACCMODE != os.O_WRONLY
        if not self._is_in_package():
            if is_read:
                self.read(path)
            if flags & os.O_CREAT:
                self._make(path)
            return
        path = is_read and self._checkable(path)
        if path and os.path.isfile(path) and not path.startswith(_SYSTEM_FILES):
            self.note_outside_value()
            self._take(path, listed=False)

    def _make(self, path: Any) -> None:
        if path := self._checkable(path):
            self._made[path] = None

    def _take(self, path: str, listed: bool) -> None:
        if (path, listed) not in self._reads:
            with self._unwatched():
                self._reads[path, listed] = PathRead.take(path, listed)

    def _checkable(self, path: Any) -> str | None:
        """The absolute path, if it is one to check before each attempt."""
        if getattr(self._own, "busy", False) or not isinstance(path, str | bytes | os.PathLike):
            return None
        whole = os.path.abspath(os.fsdecode(path))
        if not self._is_users(whole) or whole.startswith(tuple(self._temporary)):
            return None
        if len(self._reads) + len(self._made) >= MAX_READS:
            self.cannot_check(f"looks at more than {MAX_READS:,} files")
        elif whole.encode(errors="replace").decode() != whole:
            self.cannot_check("uses a file whose name is not UTF-8")
        else:
            return whole
        return None

    def _is_in_package(self) -> bool:
        return bool(self._loading) and self._loading[-1]

    def _is_users(self, path: str) -> bool:
        if "__pycache__" in path:
            return False
        if self._root and path.startswith(self._root):
            return True
        is_volatile = path.startswith(_VOLATILE) and not path.startswith("/dev/shm/")
        return not is_volatile and origins.is_users(path + os.sep)

    @contextmanager
    def _unwatched(self) -> Iterator[None]:
        self._own.busy = True
        try:
            yield
        finally:
            self._own.busy = False


class _Misses:
    """The last finder. A module that is not found now may be written later."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> None:
        for folder in sys.path if path is None else path:
            if _watch and isinstance(folder, str):
                stem = os.path.join(folder, name.rpartition(".")[2])
                _watch.read(stem)
                _watch.read(stem + ".py")


def cannot_check(what: str) -> None:
    """Tell the parse in progress, if there is one, that it has done this."""
    if _watch:
        _watch.cannot_check(what)


def _reads_clock(code: Any) -> bool:
    """Whether a module's own top level names one of the usual ways. No event tells of them."""
    if not isinstance(code, CodeType) or _CLOCK_READS.isdisjoint(code.co_names):
        return False
    return any(
        step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _CLOCK_READS
        for step in dis.get_instructions(code)
    )


@functools.cache
def _install() -> None:
    """For good, since an audit hook cannot be removed and a module may keep a wrapper."""
    wanted = {"exec", "open", "os.listdir", "os.scandir", "tempfile.mkstemp", "tempfile.mkdtemp"}
    wanted.update(_UNCHECKED_EVENTS, _SETUP_EVENTS, _MAKING_EVENTS)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if _watch and event in wanted:
            _watch.audit(event, args)

    sys.addaudithook(audit)
    for name in ("stat", "lstat", "access", "readlink"):
        _watch_status_call(name)
    for module, functions in _NATIVE_CLIENTS.items():
        after_import(module, functools.partial(_watch_client, functions))
    after_import("airflow.sdk.execution_time.supervisor", _watch_lookups)

    load = _bootstrap._load_unlocked  # type: ignore[attr-defined]

    def load_and_note(spec: ModuleSpec) -> Any:
        is_parsing = _watch and threading.current_thread() is threading.main_thread()
        return _watch.load(spec, load) if _watch and is_parsing else load(spec)

    _bootstrap._load_unlocked = load_and_note  # type: ignore[attr-defined]


def _watch_status_call(name: str) -> None:
    """These raise no audit event, and `os.path.exists` and `pathlib` go through them."""
    original = getattr(os, name)

    @functools.wraps(original)
    def call(path: Any, *args: Any, **kwargs: Any) -> Any:
        if _watch and kwargs.get("dir_fd") is None:
            _watch.read(path)
        return original(path, *args, **kwargs)

    for abilities in (
        os.supports_dir_fd,
        os.supports_fd,
        os.supports_follow_symlinks,
        os.supports_effective_ids,
    ):
        if original in abilities:
            abilities.add(call)
    setattr(os, name, call)


def _watch_lookups(supervisor: Any) -> None:
    """Each look-up of a Variable or a Connection begins by asking for the backends."""
    backends = supervisor.ensure_secrets_backend_loaded

    @functools.wraps(backends)
    def call() -> Any:
        if _watch:
            _watch.note_outside_value()
        return backends()

    supervisor.ensure_secrets_backend_loaded = call


def _watch_client(functions: tuple[str, ...], module: Any) -> None:
    def watched(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            cannot_check(f"connects through {module.__name__}")
            return function(*args, **kwargs)

        return call

    for name in functions:
        if hasattr(module, name):
            setattr(module, name, watched(getattr(module, name)))
