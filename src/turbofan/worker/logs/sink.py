"""Where a try's log goes: to this disk, to the store, or to both."""

import logging
import os
from pathlib import Path
from typing import Any

import msgspec

from turbofan import clock
from turbofan.protocol.link import Link
from turbofan.protocol.work import InstanceKey, WorkerInfo
from turbofan.settings import Settings
from turbofan.worker.logs.shipping import Shipment

log = logging.getLogger(__name__)

Event = dict[str, Any]

encode = msgspec.json.Encoder().encode_lines


def timestamp() -> str:
    return clock.now().isoformat(timespec="microseconds").replace("+00:00", "Z")


def event(text: str, level: str = "info", **fields: Any) -> Event:
    return {"timestamp": timestamp(), "level": level, "event": text, **fields}


class LogSink:
    """Appends events that are already masked. A log that cannot be written stops no task."""

    def __init__(self, path: Path | None, shipment: Shipment | None = None) -> None:
        self._path = path
        self._shipment = shipment
        self._fd: int | None = None
        self._complained = False

    def write(self, events: list[Event]) -> None:
        lines = encode(events)
        try:
            if self._path:
                self._append(self._path, lines)
            if self._shipment:
                self._shipment.write(lines)
        except OSError as error:
            if not self._complained:
                log.error("Lines of the log %s are being lost: %s", self._path, error.strerror)
            self._complained = True

    def flush(self) -> None:
        if self._shipment:
            self._shipment.flush()

    async def close(self) -> None:
        self._path = None
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
        shipment, self._shipment = self._shipment, None
        if shipment:
            await shipment.close()

    def _append(self, path: Path, lines: bytes) -> None:
        if self._fd is None:
            os.makedirs(path.parent, exist_ok=True)
            self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        while lines:
            lines = lines[os.write(self._fd, lines) :]


class Logs:
    def __init__(self, settings: Settings, info: WorkerInfo, link: Link) -> None:
        self._settings = settings
        self._link = link
        # With only one machine, and nothing to upload, its disk is enough.
        is_shared = settings.executor == "celery" or settings.uses_postgres
        self._ships = is_shared or settings.uses_remote_logs or info.kind == "remote"
        only_remote = settings.uses_remote_logs and settings.airflow.flag(
            "logging", "delete_local_logs", False
        )
        # `turbofan run` reads the files for its report.
        self._writes_files = info.kind == "run" or (info.kind == "server" and not only_remote)

    def open(self, key: InstanceKey, try_number: int) -> LogSink:
        shipment = Shipment(self._link, key, try_number) if self._ships else None
        if not self._writes_files:
            return LogSink(None, shipment)
        path = self._settings.home.log_file(
            key.dag_id, key.run_id, key.task_id, key.map_index, try_number
        )
        return LogSink(path, shipment)

    def open_for_run(self, key: InstanceKey) -> LogSink:
        """The log of a run's own callbacks and listeners."""
        return LogSink(self._settings.home.run_logs(key.dag_id, key.run_id) / "callbacks.log")
