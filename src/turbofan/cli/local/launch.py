"""Starting the zygote for one command, and the signals that stop such a command."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from turbofan import clock
from turbofan.settings import Settings
from turbofan.worker.process.zygote import Zygote

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
INTERRUPTED = 130


@dataclass
class Launch:
    settings: Settings
    zygote: Zygote
    started_at: datetime
    is_closed: bool = False

    async def close(self) -> None:
        self.is_closed = True
        await self.zygote.close()


def stop_signals() -> list[signal.Signals]:
    """Without SIGHUP under `nohup`."""
    ignores_hangup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [s for s in STOP_SIGNALS if not (s is signal.SIGHUP and ignores_hangup)]


@contextmanager
def launch(settings: Settings) -> Iterator[Launch]:
    """Start the zygote. Import the rest inside the block, while the zygote imports Airflow."""
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
    started_at = clock.now()
    launched = Launch(settings, Zygote(settings), started_at)
    try:
        yield launched
    finally:
        if not launched.is_closed:
            asyncio.run(launched.close())
