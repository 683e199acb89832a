"""Records what a parse is doing at each moment, and notices one that runs out of time.

A thread looks at the parse's stack at short intervals. The imports of public packages are timed
exactly. The result is a row of spans with no gap and no overlap, so a try that waited for only a
part of the parse can be told what took the time in that part.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

from turbofan.bridge.parse import public
from turbofan.bridge.parse.own_code import CodeLocation, OwnCode
from turbofan.protocol.control import Import, Span

SAMPLE_S = 0.01


class _Mark(NamedTuple):
    at: float
    doing: CodeLocation | Import | None
    """What went on until then."""


class ParseTimeline:
    def __init__(self, own: OwnCode, mask: Callable[[str], str]) -> None:
        self._own = own
        self._mask = mask
        self._parser = threading.get_ident()
        self._import: Import | None = None
        self._marks: list[_Mark] = []
        self.began = time.monotonic()

    @contextmanager
    def sampling(
        self, timeout_s: float, on_timeout: Callable[[CodeLocation | None], None]
    ) -> Iterator[None]:
        done = threading.Event()

        def sample() -> None:
            while not done.wait(SAMPLE_S):
                self.mark()
                if timeout_s and time.monotonic() - self.began > timeout_s:
                    on_timeout(self._place())
                    break

        thread = threading.Thread(target=sample, name="turbofan-sampler", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    @contextmanager
    def importing(self, step: Import) -> Iterator[None]:
        self.mark()
        self._import = step
        try:
            yield
        finally:
            self.mark()
            self._import = None

    def mark(self) -> None:
        self._marks.append(_Mark(time.monotonic(), self._import or self._place()))

    def spans(self) -> tuple[Span, ...]:
        spans, began = [], self.began
        for doing, marks in groupby(sorted(self._marks, key=lambda m: m.at), lambda m: m.doing):
            ended = max(mark.at for mark in marks)
            spans.append(self._span(began, ended, doing))
            began = ended
        return tuple(spans)

    def _place(self) -> CodeLocation | None:
        return self._own.place(sys._current_frames().get(self._parser))

    def _span(self, began: float, ended: float, doing: CodeLocation | Import | None) -> Span:
        if doing is None:
            return Span(began, ended)
        if isinstance(doing, Import):
            cause = f"import {public.package_of(doing.module)}"
            return Span(began, ended, cause, importer=doing.importer)
        outer, inner, importing = doing
        if inner.file == outer.file:
            return Span(began, ended, self._mask(inner.quoted()))
        cause = f"import {importing} ({outer})" if importing else outer.quoted()
        return Span(began, ended, self._mask(cause), self._mask(inner.quoted()))
