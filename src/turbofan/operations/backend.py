"""Reading: the store, the versions of DAGs, and what only the scheduler knows."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy import Connection

from turbofan.core.spec import DagSpec, TaskSpec
from turbofan.errors import NotFound
from turbofan.masking.names import Sensitive
from turbofan.protocol.messages import Repeatable
from turbofan.store.dags.specs import load_spec
from turbofan.store.database import Database
from turbofan.store.queries.dags import VERSIONS, VersionRecord, get_version
from turbofan.store.queries.runs import get_run

if TYPE_CHECKING:
    from turbofan.operations.known_secrets import KnownSecrets
    from turbofan.scheduler.client import Client, Fallback

R = TypeVar("R")

CACHED_VERSIONS = 256


@dataclass(frozen=True)
class Definition:
    """One version of a DAG."""

    version: VersionRecord
    spec: DagSpec

    @cached_property
    def tasks(self) -> dict[str, TaskSpec]:
        return {task.task_id: task for task in self.spec.tasks}

    @property
    def display_name(self) -> str:
        return self.spec.display_name or self.spec.dag_id

    def task(self, task_id: str) -> TaskSpec:
        if task_id not in self.tasks:
            raise NotFound(f"DAG {self.spec.dag_id!r} has no task {task_id!r}.")
        return self.tasks[task_id]

    def tasks_of_group(self, group_id: str) -> list[str]:
        """Those of the groups inside it too."""
        task_ids = self.spec.tasks_of_group(group_id)
        if task_ids is None:
            raise NotFound(f"DAG {self.spec.dag_id!r} has no task group {group_id!r}.")
        return task_ids


class Backend:
    """One for each process. Its methods block, and are safe from any thread."""

    def __init__(self, database: Database, *, fallback: "Fallback | None" = None) -> None:
        """With no `fallback`, a request that finds no scheduler raises `Unavailable`."""
        self.database = database
        self.config = database.settings.airflow
        self.sensitive = Sensitive.load(self.config)
        # A version never changes, and its id is never used again.
        self.definition: Callable[[int], Definition] = lru_cache(CACHED_VERSIONS)(self._load)
        self._fallback = fallback

    @cached_property
    def secrets(self) -> "KnownSecrets":
        """Imported late, since most commands mask nothing."""
        from turbofan.operations.known_secrets import KnownSecrets

        return KnownSecrets(self.database)

    @cached_property
    def scheduler(self) -> "Client":
        """Imported late, since many commands only read the store."""
        from turbofan.scheduler.client import Client

        return Client(self.database, self._fallback)

    def read(self) -> AbstractContextManager[Connection]:
        return self.database.read()

    def ask(self, question: Repeatable[R]) -> R:
        """For a question that changes nothing. A change goes through `Actor.send`."""
        return self.scheduler.call(question)

    def current(self, dag_id: str) -> Definition:
        with self.read() as connection:
            version = get_version(connection, dag_id)
        return self.definition(version.id)

    def of_run(self, dag_id: str, run_id: str) -> Definition:
        with self.read() as connection:
            version_id = get_run(connection, dag_id, run_id).version_id
        return self.current(dag_id) if version_id is None else self.definition(version_id)

    def _load(self, version_id: int) -> Definition:
        with self.read() as connection:
            version = VERSIONS.where(id=version_id).require(connection, "The DAG was deleted.")
            return Definition(version, load_spec(connection, version_id))
