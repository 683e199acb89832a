"""With `[logging] remote_logging`, the server that schedules moves logs to the remote log store.

Workers send a log to the database as it is written, where it can be followed. Once its try has
ended and it has been still for one pass, it is uploaded, read back, and only then deleted from the
database. So no task waits for the log store, and while that is down the logs just stay.
"""

import hashlib
import logging
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import jinja2
from msgspec.structs import asdict

from turbofan import clock
from turbofan.errors import Invalid, TurbofanError
from turbofan.logs import read_whole
from turbofan.operations.backend import Backend
from turbofan.operations.masking import masker_of
from turbofan.store.database import Database
from turbofan.store.tasks import remote_logs
from turbofan.store.tasks.log_store import log_store
from turbofan.store.tasks.logs import log_file
from turbofan.store.tasks.remote_logs import LogLocation, TryWithLog

log = logging.getLogger(__name__)

INTERVAL_S = 3
LONGEST_INTERVAL_S = 300
DEFAULT_TEMPLATE = (
    "dag_id={{ ti.dag_id }}/run_id={{ ti.run_id }}/task_id={{ ti.task_id }}/"
    "{% if ti.map_index >= 0 %}map_index={{ ti.map_index }}/{% endif %}attempt={{ try_number }}.log"
)


class Uploader:
    def __init__(self, database: Database, is_leading: threading.Event) -> None:
        self._database = database
        self._backend = Backend(database)
        self._is_leading = is_leading
        self._closed = threading.Event()
        self._failed: dict[int, float] = {}
        """When a log last failed, by its last chunk."""
        self._seen_chunk = 0
        if not database.settings.uses_remote_logs:
            return
        self._pattern = self._backend.config.get("logging", "log_filename_template")
        try:
            self._template = jinja2.Template(
                self._pattern or DEFAULT_TEMPLATE, undefined=jinja2.StrictUndefined
            )
            self._path(TryWithLog(0, "task", -1, 1, "dag", "run", clock.now(), 0))
        except (jinja2.TemplateError, KeyError) as error:
            raise Invalid(f"[logging] log_filename_template cannot be used: {error}") from None
        threading.Thread(target=self._keep_uploading, name="remote logs", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _keep_uploading(self) -> None:
        interval_s = INTERVAL_S
        while self._is_leading.wait() and not self._closed.wait(interval_s):
            if self._upload_due():
                if interval_s > INTERVAL_S:
                    log.info("The remote log store takes logs again")
                interval_s = INTERVAL_S
            else:
                interval_s = min(2 * interval_s, LONGEST_INTERVAL_S)

    def _upload_due(self) -> bool:
        """False if the pass ended at a failure. The next one leaves that log for the last."""
        postponed: list[TryWithLog] = []
        ended = None
        try:
            for ended in self._due():
                if ended.last_chunk in self._failed:
                    postponed.append(ended)
                else:
                    self._upload(ended)
            for ended in sorted(postponed, key=lambda each: self._failed[each.last_chunk]):
                self._upload(ended)
        except Exception as error:
            if ended:
                self._failed[ended.last_chunk] = time.monotonic()
            is_fault = not isinstance(error, TurbofanError)
            log.warning("Task logs stay in the database for now. %s", error, exc_info=is_fault)
            return False
        self._failed.clear()
        return True

    def _due(self) -> Iterator[TryWithLog]:
        with self._database.read() as connection:
            still_up_to, self._seen_chunk = self._seen_chunk, remote_logs.newest_chunk(connection)
        run_pks = [0]
        while run_pks and self._is_leading.is_set() and not self._closed.is_set():
            with self._database.read() as connection:
                run_pks = remote_logs.runs_with_chunks(connection, after=run_pks[-1])
                page = remote_logs.ended_tries(connection, run_pks, still_up_to)
            yield from page

    def _upload(self, ended: TryWithLog) -> None:
        within_run = (ended.task_id, ended.map_index, ended.try_number)
        with self._database.read() as connection:
            before = remote_logs.find(connection, ended.run, *within_run)
        path = before.path if before else self._path(ended)
        source = log_file(self._database, ended.dag_id, ended.run_id, *within_run)
        with tempfile.NamedTemporaryFile() as masked:
            # The worker masked what it knew to be secret, and the store may know more.
            masked.writelines(read_whole(source, masker_of(self._backend, [ended.run])))
            size = masked.tell()
            masked.seek(0)
            digest = hashlib.file_digest(masked, "sha256").hexdigest()
            sent_before = before.size if before else 0
            start = log_store(self._database).upload(path, Path(masked.name), sent_before)
        with self._database.write() as connection:
            remote_logs.record(connection, ended, LogLocation(path, start, size, digest))

    def _path(self, ended: TryWithLog) -> str:
        if self._pattern and "{{" not in self._pattern:
            date = ended.logical_date and ended.logical_date.isoformat()
            path = self._pattern.format(**asdict(ended) | {"logical_date": date})
        else:
            path = self._template.render(ti=ended, try_number=ended.try_number)
        # No id may lead out of the log folder.
        parts = (part for part in path.split("/") if part not in ("", "."))
        return "/".join("%2E%2E" if part == ".." else part for part in parts)
