"""Lowers what a fork costs, most of which is the kernel's work on page tables."""

import array
import ctypes
import mmap
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress

HUGE_PAGE_BYTES = 2 * 1024 * 1024
RESERVED_BYTES = 52 * 1024 * 1024
"""A little less than the small objects that importing Airflow makes."""
MAX_FOOTPRINT_BYTES = 24 * 1024 * 1024
"""A child that wrote to more than this did something that most will not."""

_BLOCK_BYTES = 512
_MADV_POPULATE_WRITE = 23
_MADV_COLLAPSE = 25
_PIDFD_OPEN, _PROCESS_MADVISE = 434, 440
_MAX_RANGES_A_CALL = 1024
# The top byte of a page's entry in /proc/self/pagemap: present, anonymous and not shared.
_OWN_PAGES = re.compile(rb"\x81+")

_libc = ctypes.CDLL(None)
_madvise = _libc.madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_syscall = _libc.syscall
_syscall.argtypes = (ctypes.c_long,) * 6

_pins: list[bytes] = []
_inherited: list[tuple[int, int]] = []
"""The private memory of the zygote or a seed, at the same addresses in all its descendants."""


def reserve_arenas() -> None:
    """Have Python map the arenas for Airflow's objects side by side, before it is imported.

    They would otherwise lie between shared libraries, in pieces too small for a huge page.
    """
    blocks = [b""] * (RESERVED_BYTES // _BLOCK_BYTES)
    size = _BLOCK_BYTES - sys.getsizeof(b"")
    for at in range(len(blocks)):
        blocks[at] = bytes(size)
    # Python unmaps an arena (1 MiB) that is wholly free.
    _pins.extend(blocks[:: 2**19 // _BLOCK_BYTES])


def prepare_for_forks() -> None:
    """Move the heap into huge pages, which a fork maps and an exit unmaps 512 at a time.

    A write after the fork still copies one small page. Linux before 6.1 refuses, at no cost.
    """
    if sys.platform != "linux":
        return
    shared, _inherited[:] = _inherited[:], []
    for start, end, name in list(_private_memory()):
        _inherited.append((start, end))
        first = -(-start // HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES
        if name in ("", "[heap]"):
            for address in range(first, end - HUGE_PAGE_BYTES + 1, HUGE_PAGE_BYTES):
                # In a seed, moving what it shares with the zygote would copy that.
                if not any(low <= address < high for low, high in shared):
                    _madvise(address, HUGE_PAGE_BYTES, _MADV_COLLAPSE)
    # A seed's tasks write to the pages of its packages too.
    OF_TASK.forget()


class Footprint:
    """The inherited pages that one kind of child writes to, if only to count references.

    Copying those, a fault at a time, is two thirds of a small task. So the first child notes
    which they were, and each later one has them copied while it waits for its work. This is
    only advice to the kernel: a wrong list costs time, and changes no result.
    """

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """The descendants of this process will find their own pages."""
        # Shared by all descendants: how many ranges there are, then each one's address and length.
        self._memory = mmap.mmap(-1, 16 * (MAX_FOOTPRINT_BYTES // mmap.PAGESIZE + 1))
        self._is_typical = True
        self._words = memoryview(self._memory).cast("Q")
        self._ranges_at = ctypes.addressof(ctypes.c_char.from_buffer(self._memory, 8))

    def disregard(self) -> None:
        """This child does more than most, so its pages are no guide."""
        self._is_typical = False

    def note(self) -> None:
        if self._words[0] or not _inherited or not self._is_typical:
            return
        with suppress(OSError):
            ranges = array.array("Q", _own_ranges())
            if sum(ranges[1::2]) <= MAX_FOOTPRINT_BYTES:
                self._words[1 : 1 + len(ranges)] = ranges
                self._words[0] = len(ranges) // 2

    def copy_ahead(self) -> None:
        count = self._words[0]
        if count and not self._copy_at_once(count):
            for at in range(1, 2 * count, 2):
                _madvise(self._words[at], self._words[at + 1], _MADV_POPULATE_WRITE)

    def _copy_at_once(self, count: int) -> bool:
        """This is faster, and needs Linux 6.13."""
        if (process := _syscall(_PIDFD_OPEN, os.getpid(), 0, 0, 0, 0)) < 0:
            return False
        try:
            for first in range(0, count, _MAX_RANGES_A_CALL):
                ranges = self._ranges_at + 16 * first, min(count - first, _MAX_RANGES_A_CALL)
                if _syscall(_PROCESS_MADVISE, process, *ranges, _MADV_POPULATE_WRITE, 0) < 0:
                    return False
        finally:
            os.close(process)
        return True


def _own_ranges() -> Iterator[int]:
    size = mmap.PAGESIZE
    with open("/proc/self/pagemap", "rb", 0) as pagemap:
        for start, end in _inherited:
            entries = os.pread(pagemap.fileno(), 8 * (end - start) // size, 8 * start // size)
            for pages in _OWN_PAGES.finditer(entries[7::8]):
                yield from (start + pages.start() * size, len(pages[0]) * size)


def _private_memory() -> Iterator[tuple[int, int, str]]:
    with open("/proc/self/maps") as maps:
        for line in maps:
            span, permissions, _, _, _, *name = line.split()
            if permissions == "rw-p":
                start, end = span.split("-")
                yield int(start, 16), int(end, 16), " ".join(name)


OF_HOST = Footprint()
OF_TASK = Footprint()
