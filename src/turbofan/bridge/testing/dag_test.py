"""`dag.test()`."""

import functools
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from airflow.sdk import DAG, timezone
from msgspec.structs import replace

from turbofan.bridge import sdk
from turbofan.bridge.parse.describe import LoadedFile, describe
from turbofan.bridge.parse.describe.loading import admit
from turbofan.bridge.parse.describe.values import instant
from turbofan.bridge.patches.airflow2 import dialect, queries, schedules
from turbofan.bridge.testing import dag_bag, jobs
from turbofan.bridge.testing.engine import ENGINE
from turbofan.core.spec import DagSpec
from turbofan.errors import Invalid
from turbofan.protocol.commands import TEST_USER, TriggerRun
from turbofan.protocol.dags import ParsedFile
from turbofan.protocol.testing import DagTest

_newest: dict[str, DAG] = {}
"""The DAGs that this process has made, among which a task finds the one that it triggers."""


def remembering_dag(add_task: Any) -> Any:
    @functools.wraps(add_task)
    def add_and_remember(self: Any, task: Any) -> None:
        add_task(self, task)
        _newest[self.dag_id] = self

    return add_and_remember


def test(
    self: DAG,
    run_after: datetime | None = None,
    logical_date: Any = sdk.NOTSET,
    run_conf: dict[str, Any] | None = None,
    conn_file_path: Any = None,
    variable_file_path: Any = None,
    use_executor: bool = False,
    mark_success_pattern: re.Pattern[str] | str | None = None,
    *,
    execution_date: datetime | None = None,
    session: Any = None,
) -> Any:
    """Run the DAG once on Turbofan, and return the run. The last two arguments are Airflow 2's."""
    if not sdk.is_arg_set(logical_date):
        logical_date = execution_date or _first_argument(self, run_after) or timezone.utcnow()
    trigger = TriggerRun(
        self.dag_id,
        logical_date=instant(timezone.coerce_datetime(logical_date)),
        run_after=instant(timezone.coerce_datetime(run_after)),
        conf=run_conf or {},
        user=TEST_USER,
        triggered_by="test",
    )
    waived = tuple(
        task_id
        for task_id in self.task_dict
        if mark_success_pattern is not None and re.fullmatch(mark_success_pattern, task_id)
    )
    with _secrets_from(conn_file_path, variable_file_path):
        run_id = carry_out(self, DagTest((), trigger, waived), in_processes=use_executor)
    return queries.find_runs(self.dag_id, run_id)[0]


def carry_out(
    dag: DAG,
    order: DagTest,
    adapt: Callable[[DagSpec], DagSpec] = lambda spec: spec,
    *,
    in_processes: bool = False,
) -> str:
    """Give the order its files, and have the engine follow it. Returns the run's id."""
    file = Path(os.path.abspath(dag.fileloc))
    with dag_bag.bundle_of(file, vars(dag).get(dag_bag.ROOT, file)) as root:
        own, parsed = _described(dag, root)
        if not parsed.dags:
            reasons = "\n\n".join(map(dag_bag.in_words, parsed.problems))
            raise Invalid(reasons or f"A cluster policy skips DAG {dag.dag_id!r}.")
        files = {dag.dag_id: (own, replace(parsed, dags=tuple(map(adapt, parsed.dags))))}
        for other in _triggered_by(dag, root):
            files[other.dag_id] = _described(other, root)
        order = replace(order, files=tuple(parsed for _, parsed in files.values()))
        if in_processes:
            return ENGINE.run_in_processes(order)
        return ENGINE.run(order, lambda job: jobs.do(job, *files[job.key.dag_id]))


def _first_argument(dag: DAG, given: datetime | None) -> datetime | None:
    """In Airflow 2 it is the logical date."""
    return given if dialect.of(dag) == 2 else None


def _described(dag: DAG, root: Path) -> tuple[LoadedFile, ParsedFile]:
    """As the DAG is now, since a test may have changed it."""
    loaded = LoadedFile(Path(os.path.abspath(dag.fileloc)), root)
    if dag_bag.ROOT in vars(dag):
        loaded.dags[dag.dag_id] = dag
    else:
        schedules.apply_defaults(dag)
        admit(dag, loaded)
        if loaded.dags:
            vars(dag)[dag_bag.ROOT] = root
    return loaded, describe(loaded, dag_bag.source_of(loaded.path, root))


def _triggered_by(dag: DAG, root: Path) -> list[DAG]:
    """The DAGs that its tasks may trigger, and theirs. A templated id may be any DAG's."""
    found, has_searched = [dag], False
    for each in found:
        for task in each.tasks:
            arguments = getattr(task, "partial_kwargs", None) or vars(task)
            if "trigger_dag_id" not in getattr(task, "template_fields", ()):
                continue
            target = str(arguments.get("trigger_dag_id"))
            if target not in _newest and not has_searched:
                has_searched = True
                _load_others(root)
            targets = [_newest[target]] if target in _newest else list(_newest.values())
            found += [new for new in targets if all(new.dag_id != old.dag_id for old in found)]
    return found[1:]


def _load_others(root: Path) -> None:
    from airflow.dag_processing.dagbag import DagBag

    bag, made = DagBag(root, collect_dags=False), dict(_newest)
    loaded = {os.path.abspath(dag.fileloc) for dag in made.values()}
    for file in dag_bag.files_at(root, None):
        if str(file) not in loaded:
            bag.process_file(file)
    _newest.update(made)


@contextmanager
def _secrets_from(connections: Any, variables: Any) -> Iterator[None]:
    paths = {"connections_file_path": connections, "variables_file_path": variables}
    if not (given := {name: os.fspath(path) for name, path in paths.items() if path}):
        yield
        return
    from airflow.secrets import local_filesystem

    # The SDK would take a missing or broken file for one that lacks the key.
    if connections:
        local_filesystem.load_connections_dict(os.fspath(connections))
    if variables:
        local_filesystem.load_variables(os.fspath(variables))
    backend = {
        "AIRFLOW__SECRETS__BACKEND": "airflow.secrets.local_filesystem.LocalFilesystemBackend",
        "AIRFLOW__SECRETS__BACKEND_KWARGS": json.dumps(given),
    }
    with (
        mock.patch.dict(os.environ, backend),
        mock.patch.dict(sdk.secrets_backend_cache, clear=True),
    ):
        yield
