"""Telling the user's code from libraries, so that a message can point at the user's line."""

import os
import sys
import sysconfig
from functools import cache
from types import FrameType
from typing import NamedTuple

import turbofan

_LIBRARIES = ("<", sysconfig.get_path("stdlib") + os.sep, turbofan.__path__[0] + os.sep)
_PACKAGE_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


class Origin(NamedTuple):
    file: str | None = None
    line: int | None = None


@cache
def is_users(path: str) -> bool:
    return not path.startswith(_LIBRARIES) and not any(f in path for f in _PACKAGE_FOLDERS)


def caller() -> Origin:
    """The innermost line of the user's that is running now."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno) if frame else Origin()
