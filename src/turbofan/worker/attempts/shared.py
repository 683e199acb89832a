"""What all the attempts of a worker share."""

from dataclasses import dataclass

from turbofan.protocol.link import Link
from turbofan.worker.bundles.bundles import Bundles
from turbofan.worker.logs.sink import Logs
from turbofan.worker.parses.hosts import Hosts
from turbofan.worker.process.load import Load
from turbofan.worker.terminal import Terminal
from turbofan.worker.watchdog import Watchdog


@dataclass(frozen=True, slots=True)
class SharedParts:
    link: Link
    hosts: Hosts
    bundles: Bundles
    logs: Logs
    is_remote: bool
    kill_grace_s: float
    overtime_s: float
    """How long a task may go on after reporting its end."""
    callback_timeout_s: float
    watchdog: Watchdog
    terminal: Terminal | None
    load: Load
