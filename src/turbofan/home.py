"""The home folder: the default store, the logs and generated secrets."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from turbofan.errors import Unavailable

MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Home:
    path: Path

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Unavailable(
                f"Cannot create the home {self.path}: {error.strerror}. "
                "Set TURBOFAN_HOME to a folder that you can write."
            ) from None

    @property
    def database_file(self) -> Path:
        return self.path / "turbofan.db"

    def dag_logs(self, dag_id: str) -> Path:
        return self.path / "logs" / _folder("dag_id", dag_id)

    def run_logs(self, dag_id: str, run_id: str) -> Path:
        return self.dag_logs(dag_id) / _folder("run_id", run_id)

    def log_file(
        self, dag_id: str, run_id: str, task_id: str, map_index: int, try_number: int
    ) -> Path:
        """Where a try's log is, in Airflow's layout. No id can lead out of the log folder."""
        folder = self.run_logs(dag_id, run_id) / _folder("task_id", task_id)
        if map_index >= 0:
            folder /= f"map_index={map_index}"
        return folder / f"attempt={try_number}.log"

    def secret(self, name: str, generate: Callable[[], str]) -> str:
        """Read a secret, making it first if need be. Processes that race get the same one."""
        file = self.path / name
        if not file.exists():
            self.create()
            with tempfile.NamedTemporaryFile("w", dir=self.path) as draft:
                draft.write(generate())
                draft.flush()
                os.fsync(draft.fileno())
                with suppress(FileExistsError):
                    os.link(draft.name, file)
        return file.read_text().strip()


def _folder(label: str, value: str) -> str:
    name = quote(value, safe=":+")
    if len(name) > MAX_NAME_BYTES:
        name = f"{name[: MAX_NAME_BYTES - 17]}-{hashlib.sha256(value.encode()).hexdigest()[:16]}"
    return f"{label}={name}"
