"""Which running code is the team's own, and the words for a line of it."""

import linecache
import os
from types import FrameType
from typing import Any, NamedTuple

from turbofan.bridge.parse import public

MAX_SOURCE_CHARS = 80


class SourceLine(NamedTuple):
    file: str
    number: int
    package: str

    def __str__(self) -> str:
        path = os.path.join(*self.package.split("."), os.path.basename(self.file))
        return f"{path}:{self.number}"

    def quoted(self) -> str:
        source = linecache.getline(self.file, self.number).strip()[:MAX_SOURCE_CHARS]
        return f"{self} {source}".strip()


class CodeLocation(NamedTuple):
    outer: SourceLine
    """The line of the DAG file or plugin that led here."""
    inner: SourceLine
    importing: str | None
    """The team's module that `outer` is importing."""

    def __str__(self) -> str:
        if self.inner.file == self.outer.file:
            return str(self.inner)
        return f"{self.inner}, from {self.outer}"


class OwnCode:
    def __init__(self, root: str) -> None:
        # DAGs that come in a wheel are among the installed packages.
        self._installed_root = (os.path.join(root, ""),) if public.is_installed(root) else ()
        self.installed_files: set[str] = set()
        """Those of the team's modules that are installed beside the public ones."""

    def is_in_bundle(self, path: str) -> bool:
        return path.startswith(self._installed_root)

    def has(self, path: str) -> bool:
        if path in self.installed_files or self.is_in_bundle(path):
            return True
        return not path.startswith("<") and not public.is_installed(path)

    def defines(self, namespace: dict[str, Any]) -> bool:
        return isinstance(file := namespace.get("__file__"), str) and self.has(file)

    def place(self, frame: FrameType | None) -> CodeLocation | None:
        frames = []
        while frame:
            if self.has(frame.f_code.co_filename):
                frames.append(frame)
            frame = frame.f_back
        if not frames:
            return None
        imported = frames[-2] if frames[1:] and frames[-2].f_code.co_name == "<module>" else None
        name = imported.f_globals.get("__name__") if imported else None
        return CodeLocation(_line(frames[-1]), _line(frames[0]), name)


def _line(frame: FrameType) -> SourceLine:
    package = frame.f_globals.get("__package__") or ""
    return SourceLine(frame.f_code.co_filename, frame.f_lineno or 0, package)
