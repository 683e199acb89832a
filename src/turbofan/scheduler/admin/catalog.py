"""Which DAGs are served, at which version, and from which file."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from turbofan.core.graph import Graph
from turbofan.core.model import Version
from turbofan.core.spec import DagSource, DagSpec, RunSlot
from turbofan.core.states import RunState
from turbofan.errors import Conflict, NotFound
from turbofan.processor.versions import digest
from turbofan.protocol.commands import DeleteDag, SetPaused
from turbofan.protocol.dags import KeepBundles, OfferDags, ParsedFile, Problem, SyncBundle, SyncFile
from turbofan.scheduler.admin.old_logs import discard_logs
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.runs import assets
from turbofan.scheduler.turn import Turn, handles
from turbofan.store.cluster import roster
from turbofan.store.dags import catalog
from turbofan.store.dags.specs import load_spec
from turbofan.store.runs import state_reads, state_writes

File = tuple[str, str]
"""A bundle's name and a path in it."""


class Catalog:
    def __init__(self) -> None:
        self._graphs: WeakValueDictionary[int, Graph] = WeakValueDictionary()
        self._served: dict[File, set[str]] = {}
        self._shadowed: dict[File, ParsedFile] = {}
        """Files with a DAG id that another file serves. They get it when that one lets go."""

    def load(self, turn: Turn) -> None:
        for row in catalog.all_dags(turn.connection):
            turn.engine.set_paused(row.dag_id, bool(row.is_paused))
            if row.is_stale:
                continue
            with Blame(row.dag_id):
                source = msgspec.convert(row.source, DagSource)
                version = Version(row.version_id, self.graph(turn, row.version_id), source)
                self._served.setdefault(_file_of(source), set()).add(row.dag_id)
                _activate(turn, version, row)

    def graph(self, turn: Turn, version_id: int) -> Graph:
        graph = self._graphs.get(version_id)
        if graph is None:
            graph = self._graphs[version_id] = Graph(load_spec(turn.connection, version_id))
        return graph

    def sync(self, turn: Turn, parsed: ParsedFile) -> None:
        file = _file_of(parsed.source)
        had = self._served.pop(file, set())
        self._shadowed.pop(file, None)
        problems = list(parsed.problems)
        for spec in parsed.dags:
            latest = turn.engine.world.dag(spec.dag_id).latest
            if latest and spec.dag_id not in had:
                self._shadowed[file] = parsed
                problems.append(_duplicate(spec.dag_id, parsed.source, latest.source))
            else:
                self._served.setdefault(file, set()).add(spec.dag_id)
                self.serve(turn, spec, parsed)
        catalog.set_problems(turn.connection, *file, problems, turn.now)
        let_go = had - self._served.get(file, set())
        for dag_id in let_go:
            _retire(turn, dag_id)
        for other in list(self._shadowed.values()):
            if any(spec.dag_id in let_go for spec in other.dags):
                self.sync(turn, other)

    def drop_files(self, turn: Turn, is_gone: Callable[[File], bool]) -> None:
        known = {*self._served, *catalog.files_with_problems(turn.connection)}
        gone = sorted(filter(is_gone, known))
        for file in gone:
            self._shadowed.pop(file, None)
        for bundle, path in gone:
            self.sync(turn, ParsedFile(DagSource(bundle, path)))

    def store(self, turn: Turn, spec: DagSpec, parsed: ParsedFile, current: int | None) -> Version:
        version_id = catalog.store_version(
            turn.connection,
            spec,
            parsed.code,
            digest(spec, parsed.code),
            parsed.source,
            turn.now,
            current,
        )
        graph = self._graphs.get(version_id)
        if graph is None or graph.spec != spec:
            graph = self._graphs[version_id] = Graph(spec)
        return Version(version_id, graph, parsed.source)

    def serve(self, turn: Turn, spec: DagSpec, parsed: ParsedFile) -> None:
        connection, dag_id = turn.connection, spec.dag_id
        row = _ensure_row(turn, dag_id)
        is_paused = spec.is_paused_upon_creation if row.is_paused is None else row.is_paused
        catalog.update_dag(
            connection,
            dag_id,
            is_stale=False,
            is_paused=is_paused,
            parsed_at=turn.now,
            parse_ms=parsed.parse_ms,
        )
        version = self.store(turn, spec, parsed, row.version_id)
        if version == turn.engine.world.dag(dag_id).latest:
            return
        catalog.describe_dag(connection, spec, version.id, version.source)
        catalog.set_pools_named(connection, dag_id, widest_tasks(spec))
        assets.register(turn, spec, served=True)
        turn.engine.set_paused(dag_id, is_paused)
        _activate(turn, version, row)


def widest_tasks(spec: DagSpec) -> dict[str, int]:
    """The most slots that a task needs of each pool."""
    return {task.pool: task.pool_slots for task in sorted(spec.tasks, key=lambda t: t.pool_slots)}


def pause(turn: Turn, dag_id: str, is_paused: bool) -> None:
    catalog.update_dag(turn.connection, dag_id, is_paused=is_paused)
    turn.engine.set_paused(dag_id, is_paused)
    turn.state.schedules.poke(dag_id)


def set_aside(turn: Turn, dag_id: str, cause: str) -> None:
    """Stop serving a DAG until its file is parsed again."""
    row = catalog.find_dag(turn.connection, dag_id)
    if row and not row.is_stale:
        _retire(turn, dag_id)
        text = f"DAG '{dag_id}' is not scheduled because of {cause}. Edit its file to try again."
        problems = [Problem(text, row.file, dag_id=dag_id)]
        catalog.set_problems(turn.connection, row.bundle_name, row.file, problems, turn.now)


def require_dag(turn: Turn, dag_id: str) -> Any:
    row = catalog.find_dag(turn.connection, dag_id)
    if row is None:
        raise NotFound(f"There is no DAG '{dag_id}'. List the DAGs: turbofan dags list")
    return row


def _ensure_row(turn: Turn, dag_id: str) -> Any:
    catalog.ensure_dag(turn.connection, dag_id)
    return require_dag(turn, dag_id)


def _activate(turn: Turn, version: Version, row: Any) -> None:
    spec = version.graph.spec
    turn.engine.serve(spec.dag_id, version)
    last = msgspec.convert(row.last_slot, RunSlot | None)
    turn.state.schedules.follow(turn, spec.dag_id, spec.schedule, last)


def _retire(turn: Turn, dag_id: str) -> None:
    catalog.update_dag(turn.connection, dag_id, is_stale=True)
    catalog.set_pools_named(turn.connection, dag_id, {})
    assets.unregister(turn, dag_id)
    turn.engine.serve(dag_id, None)
    turn.state.schedules.follow(turn, dag_id, None, None)


def _file_of(source: DagSource) -> File:
    return source.bundle_name, source.file


def _duplicate(dag_id: str, source: DagSource, first: DagSource) -> Problem:
    bundle = "" if first.bundle_name == source.bundle_name else f" of bundle '{first.bundle_name}'"
    return Problem(
        f"DAG id '{dag_id}' is already used by {first.file}{bundle}, which keeps it. Rename one.",
        source.file,
        dag_id=dag_id,
    )


@handles(SyncFile)
def sync_file(turn: Turn, message: SyncFile) -> None:
    turn.state.catalog.sync(turn, message.file)


@handles(SyncBundle)
def sync_bundle(turn: Turn, message: SyncBundle) -> None:
    catalog.put_bundle(turn.connection, message.name, message.version, message.error, turn.now)
    if message.files is not None:
        files = set(message.files)
        turn.state.catalog.drop_files(turn, lambda f: f[0] == message.name and f[1] not in files)


@handles(KeepBundles)
def keep_bundles(turn: Turn, message: KeepBundles) -> None:
    catalog.keep_bundles(turn.connection, message.names)
    turn.state.catalog.drop_files(turn, lambda file: file[0] not in message.names)


@handles(OfferDags)
def offer_dags(turn: Turn, message: OfferDags) -> None:
    worker = turn.worker
    if worker is None or not turn.actor:
        raise Conflict("Only `turbofan run` brings DAGs of its own.")
    for parsed in message.files:
        for spec in parsed.dags:
            row = _ensure_row(turn, spec.dag_id)
            version = turn.state.catalog.store(turn, spec, parsed, row.version_id)
            if row.is_stale:
                catalog.describe_dag(turn.connection, spec, version.id, version.source)
            assets.register(turn, spec, served=False)
            worker.own_dags[spec.dag_id] = (version.id, version.source)
    roster.put_worker(turn.connection, worker.info, worker.own_dags)


@handles(SetPaused)
def set_paused(turn: Turn, command: SetPaused) -> None:
    for dag_id in command.dag_ids:
        require_dag(turn, dag_id)
    for dag_id in command.dag_ids:
        pause(turn, dag_id, command.is_paused)


@handles(DeleteDag)
def delete_dag(turn: Turn, command: DeleteDag) -> None:
    """A DAG that a file still has starts afresh: paused as a new one, with no history."""
    dag_id, connection = command.dag_id, turn.connection
    require_dag(turn, dag_id)
    turn.flush()
    dag = turn.engine.world.dag(dag_id)
    in_use = any(run.state is RunState.RUNNING or run.live_attempts for run in dag.runs.values())
    if in_use or any(dag_id in w.own_dags for w in turn.state.roster.workers.values()):
        raise Conflict(f"DAG '{dag_id}' has a running run. Cancel it, or wait for it to end.")
    for run in list(dag.runs.values()):
        turn.engine.delete_run(run)
    run_pks = state_reads.run_pks(connection, dag_id)
    turn.state.callbacks.forget_runs(turn, set(run_pks))
    state_writes.delete_runs(connection, run_pks)
    latest = dag.latest
    code = catalog.code_of(connection, latest.id) if latest else ""
    _retire(turn, dag_id)
    catalog.delete_dag(connection, dag_id)
    if latest:
        turn.state.catalog.serve(turn, latest.graph.spec, ParsedFile(latest.source, code=code))
    turn.after_commit.append(partial(discard_logs, [turn.settings.home.dag_logs(dag_id)]))
