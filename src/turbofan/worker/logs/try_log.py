"""An attempt's log, which opens with the start-up line."""

import asyncio
from collections import deque
from collections.abc import Callable

from turbofan.protocol.control import Progress
from turbofan.protocol.work import Startup
from turbofan.worker.logs.account import Account
from turbofan.worker.logs.sink import Event, LogSink, encode, event
from turbofan.worker.logs.spans import NOTABLE_S

HOLD_S = 0.25
"""How long the line waits for the task's code to begin, and then for its next import."""
MAX_HOLD_S = 5
MAX_HELD_EVENTS = 2000
TAIL_EVENTS = 30
TAIL_BYTES = 64 * 1024


class TryLog:
    """The line's last figure is that of the task's first imports, so output waits for those."""

    def __init__(
        self, account: Account | None, on_started: Callable[[Startup, bool], None]
    ) -> None:
        """`on_started` gets the figures, and whether they only correct those of the line."""
        self._account = account
        self._on_started = on_started
        self._sink: LogSink | None = None
        self._held: list[Event] | None = []
        self._marks: dict[str, str] = {}
        self._tail: deque[Event] = deque(maxlen=TAIL_EVENTS)
        self._startup: Startup | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def has_begun(self) -> bool:
        return self._held is None or bool(self._account and self._account.began_at)

    @property
    def is_open(self) -> bool:
        return self._sink is not None

    def open(self, sink: LogSink) -> None:
        """Until now the attempt may turn out not to be ours, and its log is left alone."""
        self._sink = sink

    def tail(self) -> str:
        """The last events, as JSON lines."""
        lines = encode(self._tail)
        if len(lines) > TAIL_BYTES:
            lines = lines[-TAIL_BYTES - 1 :].partition(b"\n")[2]
        return lines.decode()

    def write(self, events: list[Event]) -> None:
        self._tail += events
        if self._held is not None:
            self._held += events
            if len(self._held) > MAX_HELD_EVENTS:
                self.begin()
        elif self._sink:
            self._sink.write(events)

    def say(self, text: str, level: str = "error") -> None:
        self.write([event(text, level)])

    def hold(self, seconds: float | None = HOLD_S) -> None:
        """Begin after this long, unless told otherwise before then."""
        if self._timer:
            self._timer.cancel()
        if seconds is not None and self._held is not None:
            self._timer = asyncio.get_running_loop().call_later(seconds, self.begin)

    def note(self, progress: Progress) -> None:
        if not (account := self._account):
            self.begin()
            return
        account.note(progress)
        if account.began_at:
            left_s = account.began_at + MAX_HOLD_S - progress.at
            self.hold(left_s if account.is_importing else min(HOLD_S, left_s))

    def begin(self) -> None:
        """Write the start-up line, if it is still due, and then the output that waited for it."""
        self.hold(None)
        if self._held is None or not self._sink:
            return
        events, self._held = self._held, None
        if self._account:
            self._startup = startup = self._account.close()
            self._on_started(startup, False)
            line = self._account.line(startup, **self._marks)
            if events:
                # The start-up line must also come first for a reader that sorts by time.
                line["timestamp"] = min(line["timestamp"], str(events[0]["timestamp"]))
            events.insert(0, line)
        self._sink.write(events)

    def switch_user(self, user: str) -> None:
        """One line ends the time before sudo, and a second will give the whole."""
        self._marks = {"user_switch": "before", "run_as_user": user}
        self._held = self._held or []
        self.begin()
        self._marks["user_switch"] = "after"
        self._held = []

    def flush(self) -> None:
        """Imports that came too late for the line are added to the try's figures."""
        if self._account and self._startup and self._account.began_at:
            startup = self._account.close()
            if startup.import_ms - self._startup.import_ms >= NOTABLE_S * 1000:
                self._startup = startup
                self._on_started(startup, True)
                self.say(f"The task's imports have taken {startup.import_ms:.0f} ms.", "info")
        self.begin()
        if self._sink:
            self._sink.flush()

    async def close(self) -> None:
        self.begin()
        if self._sink:
            await self._sink.close()
