"""Tells whether a parse has run native code that is not known to be harmless.

Python reports nothing of what an extension module does, and often not even that it was called.
The kernel does: it maps a page of a library's code into a process only when that page is used.
So the pages of each unknown library are unmapped before a parse, which is harmless, since they
come back on demand. One that is mapped afterwards shows that the library ran.
"""

import ctypes
import mmap
import os
import sys
from collections.abc import Collection
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec

from turbofan.bridge.parse import public

# Bits in the top byte of a page's entry in /proc/self/pagemap.
_PRESENT, _OF_A_FILE = 0x80, 0x20
_MAPPED = bytes(range(_PRESENT, 0x100))
_NOT_REWRITTEN = bytes(b for b in range(0x100) if b < _PRESENT or b & _OF_A_FILE)

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

_unlocated: dict[str, str] = {}
"""Libraries whose addresses have yet to be looked up: the package of each file."""
_code: list[tuple[str, int, int]] = []
"""Each range of unknown code: its package, its address and its length."""


def is_unknown(spec: ModuleSpec) -> bool:
    is_native = spec.has_location and str(spec.origin).endswith(tuple(EXTENSION_SUFFIXES))
    return is_native and not public.is_known_native(spec.name)


def note_module(spec: ModuleSpec | None) -> None:
    if spec and is_unknown(spec):
        package = "numpy.random" if spec.name.startswith("numpy.") else public.package_of(spec.name)
        note_library(str(spec.origin), package)


def note_library(path: str, package: str) -> None:
    _unlocated[os.path.realpath(path) if os.sep in path else path] = package


def forget_use() -> None:
    """Only what runs from now on counts."""
    if _unlocated and sys.platform == "linux":
        _locate()
    _unlocated.clear()
    for _, address, length in _code:
        pages = _pages(address, length)
        # A page that a debugger or a loader has rewritten would lose that change.
        if pages != pages.translate(None, _MAPPED) and not pages.translate(None, _NOT_REWRITTEN):
            _madvise(address, length, mmap.MADV_DONTNEED)


def used(among: Collection[str] | None = None) -> list[str]:
    """The packages whose unknown code has run, if only because it was loaded."""
    packages = list(_unlocated.values())
    for package, address, length in _code:
        if package not in packages and (among is None or package in among):
            pages = _pages(address, length)
            if pages != pages.translate(None, _MAPPED):
                packages.append(package)
    return packages


def _locate() -> None:
    by_name = [name for name in _unlocated if os.sep not in name]
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        for line in maps:
            span, permissions, _, _, _, *rest = line.rstrip("\n").split(maxsplit=5)
            if "x" not in permissions or not rest:
                continue
            names = (rest[0], *filter(os.path.basename(rest[0]).startswith, by_name))
            if package := next(filter(None, map(_unlocated.get, names)), None):
                start, end = (int(address, 16) for address in span.split("-"))
                _code.append((package, start, end - start))


def _pages(address: int, length: int) -> bytes:
    """One byte of flags for each page. Where the kernel will not say, a page counts as used."""
    try:
        with open("/proc/self/pagemap", "rb", 0) as pagemap:
            first, count = address // mmap.PAGESIZE, length // mmap.PAGESIZE
            return os.pread(pagemap.fileno(), 8 * count, 8 * first)[7::8]
    except OSError:
        return bytes([_PRESENT])
