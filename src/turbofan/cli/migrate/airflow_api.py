"""Reads a running Airflow through its REST API: v2 of Airflow 3, or v1 of Airflow 2."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import chain, islice
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import msgspec
from msgspec import Struct

from turbofan.core.spec import RunSlot
from turbofan.core.states import RUN_FINISHED, RunState, RunType, TaskState
from turbofan.errors import Invalid, Unavailable
from turbofan.masking.names import MASK
from turbofan.protocol.commands import ImportDag, PastRun, PoolSettings
from turbofan.store.secrets.variables import Variable

T = TypeVar("T")

PAGE = 100
TIMEOUT_S = 60
READERS = 4
V1, V2 = "api/v1", "api/v2"
TIMED = (RunType.SCHEDULED.value, RunType.BACKFILL.value)
UNFINISHED = (RunState.QUEUED.value, RunState.RUNNING.value)


class Snapshot(Struct):
    dags: list[ImportDag] = []
    pools: list[PoolSettings] = []
    variables: list[Variable] = []
    withheld: list[str] = []
    """Variables whose true value the API does not give."""
    unfinished: list[str] = []
    is_airflow_2: bool = False


class _Dag(Struct):
    dag_id: str
    is_paused: bool | None = None
    next_dagrun: datetime | None = None
    """Airflow 2's name for the next field."""
    next_dagrun_logical_date: datetime | None = None


class _Run(Struct):
    dag_run_id: str
    run_type: str
    state: str
    run_after: datetime | None = None
    logical_date: datetime | None = None
    data_interval_start: datetime | None = None
    data_interval_end: datetime | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None
    conf: dict[str, Any] | None = None

    def slot(self) -> RunSlot:
        run_after = self.run_after or self.data_interval_end or self.logical_date
        if self.run_type == RunType.BACKFILL:
            # A manual run that a backfill took over keeps the time at which it was triggered.
            run_after = self.data_interval_end or run_after
        if run_after is None:
            raise Invalid(f"Airflow gave no date for run {self.dag_run_id!r}.")
        interval = (self.data_interval_start, self.data_interval_end)
        return RunSlot(run_after, self.logical_date, *interval)


class _Task(Struct):
    task_id: str
    map_index: int = -1
    state: str | None = None


class _AirflowPage(Struct):
    total_entries: int


class _Token(Struct):
    access_token: str


class AirflowApi:
    """Sends nothing but GETs and the login, and follows no redirect."""

    def __init__(self, url: str) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise Invalid("Give Airflow's address as a URL, like https://airflow.example.com.")
        if address.userinfo:
            raise Invalid("Leave the login out of the URL, and use --username.")
        self._client = httpx.Client(base_url=address, timeout=TIMEOUT_S)
        self._url = url
        self._api = V2

    def __enter__(self) -> Self:
        # Airflow 2 has no such route. Airflow 3 answers it without a login.
        if self._send("GET", f"{V2}/version").status_code == httpx.codes.NOT_FOUND:
            self._api = V1
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def log_in(self, username: str, password: str) -> None:
        if self._api == V1:
            self._client.auth = (username, password)
        else:
            login = {"username": username, "password": password}
            reply = self._send("POST", "auth/token", json=login)
            self.use_token(self._read(reply, _Token).access_token)

    def use_token(self, token: str) -> None:
        if not (token.isascii() and token.isprintable()):
            raise Invalid("The token has characters that no HTTP header can carry.")
        self._client.headers["Authorization"] = f"Bearer {token}"

    def snapshot(self, runs_per_dag: int) -> Snapshot:
        snapshot = Snapshot(pools=list(self._items("pools", "pools", PoolSettings, order_by="id")))
        snapshot.is_airflow_2 = self._api == V1
        for variable in self._items("variables", "variables", Variable, order_by="id"):
            if self._is_exact(variable.value):
                snapshot.variables.append(variable)
            else:
                snapshot.withheld.append(variable.key)
        dags = list(self._items("dags", "dags", _Dag, order_by="dag_id"))
        with ThreadPoolExecutor(READERS) as readers:
            for history, unfinished in readers.map(lambda d: self._history(d, runs_per_dag), dags):
                snapshot.dags.append(history)
                snapshot.unfinished += unfinished
        return snapshot

    def _is_exact(self, value: str | None) -> bool:
        if value is None or MASK in value:
            return False
        try:
            # Airflow 3 decodes a value and encodes it again, which turns 3.10 into 3.1.
            return self._api == V1 or not isinstance(json.loads(value), float)
        except (ValueError, RecursionError):
            return True

    def _history(self, dag: _Dag, count: int) -> tuple[ImportDag, list[str]]:
        path = f"dags/{quote(dag.dag_id, safe='')}/dagRuns"
        runs = list(islice(self._runs(path), count))
        runs += self._runs(path, state=UNFINISHED, order_by="-id")
        if last := self._last_timed_run(path):
            runs.append(last)
        # The schedule passes over a date that has a run, so it must know those that lie ahead.
        if upcoming := dag.next_dagrun_logical_date or dag.next_dagrun:
            runs += self._runs_since(path, upcoming.isoformat())
        runs = list({run.dag_run_id: run for run in runs}.values())
        finished = (self._past_run(path, run) for run in runs if run.state in RUN_FINISHED)
        history = ImportDag(
            dag.dag_id, dag.is_paused is not False, tuple(finished), last.slot() if last else None
        )
        unfinished = (run for run in runs if run.state not in RUN_FINISHED)
        return history, [f"{dag.dag_id} {run.dag_run_id}" for run in unfinished]

    def _last_timed_run(self, path: str) -> _Run | None:
        """The scheduled or backfilled run with the latest logical date, as Airflow chooses it."""
        if self._api == V1:
            return next((run for run in self._runs(path) if run.run_type in TIMED), None)
        dated = self._runs_since(path, "1900-01-01T00:00:00Z", run_type=TIMED)
        # The runs of a partitioned schedule have no logical date.
        return next(chain(dated, self._runs(path, run_type=TIMED)), None)

    def _runs_since(self, path: str, logical_date: str, **query: Any) -> Iterator[_Run]:
        field = "execution_date" if self._api == V1 else "logical_date"
        return self._runs(path, order_by=f"-{field}", **{f"{field}_gte": logical_date}, **query)

    def _runs(self, path: str, **query: Any) -> Iterator[_Run]:
        """The newest comes first."""
        query.setdefault("order_by", "-execution_date" if self._api == V1 else "-run_after")
        return self._items(path, "dag_runs", _Run, **query)

    def _past_run(self, runs_path: str, run: _Run) -> PastRun:
        path = f"{runs_path}/{quote(run.dag_run_id, safe='')}/taskInstances"
        # Airflow 2 sorts these by map index alone, so two pages may overlap.
        tasks = {(t.task_id, t.map_index): t for t in self._items(path, "task_instances", _Task)}
        run_type = run.run_type.replace("dataset_", "asset_")
        known = {state.value: state for state in TaskState}
        return PastRun(
            run_id=run.dag_run_id,
            run_type=RunType(run_type) if run_type in list(RunType) else RunType.MANUAL,
            state="success" if run.state == "success" else "failed",
            slot=run.slot(),
            start_date=run.start_date,
            end_date=run.end_date,
            conf=run.conf or {},
            tasks=tuple(
                (task.task_id, task.map_index, known.get(task.state or "", TaskState.NONE))
                for task in tasks.values()
            ),
        )

    def _items(self, path: str, member: str, kind: type[T], **query: Any) -> Iterator[T]:
        shape = msgspec.defstruct("Page", [(member, list[kind])], bases=(_AirflowPage,))  # type: ignore[valid-type]
        offset = 0
        while True:
            params = {"limit": PAGE, "offset": offset, **query}
            page: Any = self._read(self._send("GET", f"{self._api}/{path}", params=params), shape)
            items = getattr(page, member)
            yield from items
            offset += len(items)
            if not items or offset >= page.total_entries:
                return

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            return self._client.request(method, path, **options)
        except httpx.HTTPError as error:
            raise Unavailable(f"Cannot reach Airflow at {self._url}: {error}") from None

    def _read(self, reply: httpx.Response, shape: type[T]) -> T:
        asked = f"{reply.request.method} {reply.url.path}"
        if reply.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise Invalid(
                f"Airflow refused {asked} ({reply.status_code}). Give --username, with the right "
                "password, for a user who may read DAGs, pools and Variables."
            )
        if not reply.is_success:
            raise Unavailable(
                f"{self._url} answered {asked} with {reply.status_code} {reply.reason_phrase}. "
                "Check that it is the address of Airflow's web UI. Nothing was copied."
            )
        try:
            return msgspec.json.decode(reply.content, type=shape)
        except msgspec.DecodeError as error:
            raise Invalid(f"The reply to {asked} is not Airflow's: {error}") from None
