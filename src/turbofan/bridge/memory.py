"""Lowers what a fork costs, most of which is the kernel's work on page tables."""

import ctypes
import sys
from collections.abc import Iterator

HUGE_PAGE_BYTES = 2 * 1024 * 1024
_MADV_COLLAPSE = 25

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def use_huge_pages() -> None:
    """Move the heap into huge pages, which a fork maps and an exit unmaps 512 at a time.

    A write after the fork still copies one small page. Linux before 6.1 refuses, at no cost.
    """
    if sys.platform != "linux":
        return
    for start, end in list(_heaps()):
        first = -(-start // HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES
        for address in range(first, end - HUGE_PAGE_BYTES + 1, HUGE_PAGE_BYTES):
            _madvise(address, HUGE_PAGE_BYTES, _MADV_COLLAPSE)


def _heaps() -> Iterator[tuple[int, int]]:
    with open("/proc/self/maps") as maps:
        for line in maps:
            span, permissions, _, _, _, *name = line.split()
            if permissions == "rw-p" and name in ([], ["[heap]"]):
                start, end = span.split("-")
                yield int(start, 16), int(end, 16)
