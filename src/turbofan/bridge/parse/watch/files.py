"""Notes the files, folders and modules that a parse looks at, for the worker to check again."""

import os
import sys
from types import FrameType
from typing import Any

from turbofan.bridge.parse import installed, public
from turbofan.bridge.parse.own_code import OwnCode
from turbofan.bridge.parse.watch import hazards
from turbofan.bridge.parse.watch.hazards import Hazard
from turbofan.protocol.reads import ModuleSearch, PathRead, Read

MAX_READS = 5000

_LISTINGS = ("os.listdir", "os.scandir")
_VOLATILE = ("/dev/", "/proc/", "/sys/")
_STATUS_FUNCTIONS = ("stat", "lstat", "getatime", "getctime", "getmtime", "getsize")
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Files:
    EVENTS = ("open", "os.access", "os.lstat", "os.mkdir", "os.readlink", "os.stat", *_LISTINGS)

    def __init__(self, own: OwnCode) -> None:
        self._own = own
        # With these, the files of a package need no check.
        self._paths = {(read.path, True): read for read in installed.listings()}
        self._searches: dict[str, ModuleSearch] = {}

    def reads(self) -> tuple[Read, ...]:
        return *self._paths.values(), *(search.end() for search in self._searches.values())

    def search(self, name: str, folders: list[str] | None) -> None:
        """A module that is not in a folder now may be written there later."""
        for entry in sys.path if folders is None else list(folders):
            folder = _absolute(entry) if isinstance(entry, str) else None
            if folder and self._own.has(os.path.join(folder, "")) and _is_text(folder):
                if folder not in self._searches:
                    self._searches[folder] = ModuleSearch.begin(folder)
                self._searches[folder].modules.update((name.rpartition(".")[2], "__init__"))

    def module(self, file: str) -> None:
        if self._own.has(file):
            self._take(file)

    def hear(self, event: str, args: tuple[Any, ...], frame: FrameType) -> Hazard | None:
        """Returns the hazard, if what was done cannot be checked."""
        subject = "." if args[0] is None and event in _LISTINGS else args[0]
        if not isinstance(subject, str | bytes | os.PathLike):
            # A descriptor was checked when it was opened, but not what lies below a folder's.
            return Hazard("lists a folder by its descriptor") if event in _LISTINGS else None
        path = _absolute(os.fsdecode(subject))
        if path == os.devnull or "__pycache__" in path:
            return None
        if frame.f_code.co_filename.startswith("<frozen importlib") and not path.endswith(".py"):
            # An import depends only on the names that it looks for, which `search` has noted.
            return self._take(path) if event == "open" and self._own.has(path) else None
        is_new_folder = event == "os.mkdir" and not os.path.lexists(path)
        if is_new_folder or (event == "open" and args[2] & _WRITING_FLAGS):
            return hazards.WRITING
        called, caller = last_standard_call(event, frame)
        is_direct = caller is not None and self._own.has(caller.f_code.co_filename)
        if not self._own.has(path) and not (is_direct and path.startswith(public.PACKAGE_FOLDERS)):
            return None
        if path.startswith(_VOLATILE) and not path.startswith("/dev/shm/"):
            return Hazard(f"reads {path}") if event == "open" or event in _LISTINGS else None
        if event == "open" and os.path.exists(path) and not os.path.isfile(path):
            return Hazard(f"opens {path}, which is not a plain file")
        if is_direct and called in _STATUS_FUNCTIONS and os.path.isdir(path):
            return Hazard("reads the times of a folder")
        if called == "scandir" and os.path.isdir(path):
            # Each entry can give its size and times without a further call.
            for name in os.listdir(path):
                if hazard := self._take(os.path.join(path, name)):
                    return hazard
        return self._take(path, listed=event in _LISTINGS)

    def _take(self, path: str, listed: bool = False) -> Hazard | None:
        if (path, listed) in self._paths:
            return None
        if len(self._paths) >= MAX_READS:
            return Hazard(f"looks at more than {MAX_READS:,} files")
        if not _is_text(path):
            return Hazard("uses a file whose name is not UTF-8")
        self._paths[path, listed] = PathRead.take(path, listed)
        return None


def _absolute(path: str) -> str:
    """`abspath` takes `link/..` for the link's folder, and the system for that of its target."""
    plain = os.path.abspath(path)
    if os.pardir in path and os.path.realpath(path) != os.path.realpath(plain):
        return os.path.join(os.getcwd(), path)
    return plain


def _is_text(path: str) -> bool:
    return path.encode(errors="replace").decode() == path


def last_standard_call(event: str, frame: FrameType | None) -> tuple[str, FrameType | None]:
    """The function of the standard library that led to the event, and the frame that called it."""
    name = event.rpartition(".")[2]
    while frame and public.is_standard(frame.f_code.co_filename):
        name, frame = frame.f_code.co_name, frame.f_back
    return name, frame
