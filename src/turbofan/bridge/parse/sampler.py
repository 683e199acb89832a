"""Finds the lines that make a parse slow, and notices one that runs out of time."""

import linecache
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from types import FrameType

from turbofan.bridge.parse import origins
from turbofan.bridge.parse.origins import Origin
from turbofan.bridge.parse.read_tracking import Watch

SAMPLE_S = 0.01
NOTABLE_S = 0.05
MAX_NAMED = 5
MAX_SOURCE_CHARS = 80


class Sampler:
    def __init__(
        self, watch: Watch, timeout_s: float, on_timeout: Callable[[Origin], None]
    ) -> None:
        self._watch = watch
        self._timeout_s = timeout_s
        self._on_timeout = on_timeout
        self._lines: Counter[Origin] = Counter()
        self._imports: Counter[str] = Counter()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="turbofan-sampler", daemon=True)
        self._parser = threading.get_ident()

    def __enter__(self) -> "Sampler":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def slowest(self, mask: Callable[[str], str]) -> tuple[str, ...]:
        # The samples stand in for an import that has not ended.
        by_package: Counter[str] = Counter()
        for name, seconds in {**self._imports, **self._watch.import_times}.items():
            by_package[_package(name)] += seconds  # type: ignore[assignment]
        causes = [(s, f"import {name}") for name, s in by_package.items() if s >= NOTABLE_S]
        causes += [(s, mask(_quote(at))) for at, s in self._lines.items() if s >= NOTABLE_S]
        worst = sorted(causes, reverse=True)[:MAX_NAMED]
        return tuple(f"{cause}: {seconds * 1000:.0f} ms" for seconds, cause in worst)

    def _sample(self) -> None:
        began = last = time.monotonic()
        while not self._done.wait(SAMPLE_S):
            now = time.monotonic()
            line = _users_line(sys._current_frames().get(self._parser))
            if module := self._watch.importing:
                self._imports[module] += now - last  # type: ignore[assignment]
            elif line.file:
                self._lines[line] += now - last  # type: ignore[assignment]
            last = now
            if self._timeout_s and now - began > self._timeout_s:
                self._on_timeout(line)
                return


def _users_line(frame: FrameType | None) -> Origin:
    while frame and not origins.is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno) if frame else Origin()


def _package(module: str) -> str:
    """A provider is a package of its own, though all of them are under `airflow`."""
    return ".".join(module.split(".")[: 3 if module.startswith("airflow.providers.") else 1])


def _quote(at: Origin) -> str:
    source = linecache.getline(at.file or "", at.line or 0).strip()[:MAX_SOURCE_CHARS]
    return f"{os.path.basename(at.file or '')}:{at.line} {source}".strip()
