"""The timers that end an attempt from outside its process."""

import asyncio
from collections.abc import Callable


class TimeLimits:
    def __init__(self, kill: Callable[[str], None], grace_s: float) -> None:
        self._kill = kill
        self._grace_s = grace_s
        self._timers: list[asyncio.TimerHandle] = []
        self._of_task: asyncio.TimerHandle | None = None

    def limit_task(self, seconds: float | None, cause: str) -> None:
        """See `bridge.patches.timeouts`. The task first gets the grace to end by itself."""
        if self._of_task:
            self._of_task.cancel()
            self._timers.remove(self._of_task)
            self._of_task = None
        if seconds is not None:
            self._of_task = self.later(seconds + self._grace_s, lambda: self._kill(cause))

    def limit_hooks(self, limit_s: float, setting: str) -> None:
        cause = f"its callbacks and listeners took over {limit_s:g} s ({setting})"
        self.later(limit_s, lambda: self._kill(cause))

    def later(self, delay_s: float, action: Callable[[], None]) -> asyncio.TimerHandle:
        self._timers.append(asyncio.get_running_loop().call_later(delay_s, action))
        return self._timers[-1]

    def cancel(self) -> None:
        self._of_task = None
        while self._timers:
            self._timers.pop().cancel()
