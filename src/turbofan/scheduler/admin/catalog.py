"""Which DAGs are served, at which version, and from which file."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from turbofan.core import first_parse
from turbofan.core.model import Version
from turbofan.core.spec import DagSource, DagSpec
from turbofan.core.states import RunState
from turbofan.errors import Conflict, NotFound
from turbofan.protocol.commands import DeleteDag, SetPaused
from turbofan.protocol.dags import KeepBundles, OfferDags, ParsedFile, Problem, SyncBundle, SyncFile
from turbofan.protocol.work import CheckGraph
from turbofan.scheduler.admin.old_logs import discard_logs
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs import assets
from turbofan.scheduler.runs.backfills import Backfills
from turbofan.scheduler.runs.schedules import Schedules
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.callbacks import Callbacks
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.cluster import workers
from turbofan.store.dags import catalog
from turbofan.store.runs import state_reads, state_writes

log = logging.getLogger(__name__)

File = tuple[str, str]
"""A bundle's name and a path in it."""


class Catalog:
    def __init__(self, versions: Versions, schedules: Schedules) -> None:
        self._versions = versions
        self._schedules = schedules
        self._served: dict[File, set[str]] = {}
        self._shadowed: dict[File, ParsedFile] = {}
        """Files with a DAG id that another file serves. They get it when that one lets go."""
        self.has_changed = False
        """A DAG was served, retired, paused or unpaused since the asset watchers last looked."""

    def load(self, tx: Transaction) -> None:
        for row in catalog.all_dags(tx.connection):
            tx.engine.set_paused(row.dag_id, bool(row.is_paused))
            if row.is_stale:
                continue
            with Blame(row.dag_id):
                source = msgspec.convert(row.source, DagSource)
                version = Version(row.version_id, self._versions.graph(tx, row.version_id), source)
                self._served.setdefault(_file_of(source), set()).add(row.dag_id)
                self._activate(tx, version, row)

    def sync(self, tx: Transaction, parsed: ParsedFile) -> None:
        file = _file_of(parsed.source)
        had = self._served.pop(file, set())
        self._shadowed.pop(file, None)
        problems = list(parsed.problems)
        for spec in parsed.dags:
            latest = tx.engine.dag(spec.dag_id).latest
            if latest and spec.dag_id not in had:
                self._shadowed[file] = parsed
                problems.append(_duplicate(spec.dag_id, parsed.source, latest.source))
            else:
                self._served.setdefault(file, set()).add(spec.dag_id)
                self.serve(tx, spec, parsed)
        catalog.set_problems(tx.connection, *file, problems, tx.now)
        let_go = had - self._served.get(file, set())
        for dag_id in let_go:
            self.retire(tx, dag_id)
        for other in list(self._shadowed.values()):
            if any(spec.dag_id in let_go for spec in other.dags):
                self.sync(tx, other)

    def drop_files(self, tx: Transaction, is_gone: Callable[[File], bool]) -> None:
        known = {*self._served, *catalog.files_with_problems(tx.connection)}
        gone = sorted(filter(is_gone, known))
        for file in gone:
            self._shadowed.pop(file, None)
        for bundle, path in gone:
            self.sync(tx, ParsedFile(DagSource(bundle, path)))

    def serve(self, tx: Transaction, spec: DagSpec, parsed: ParsedFile) -> None:
        connection, dag_id = tx.connection, spec.dag_id
        row = _ensure_row(tx, dag_id)
        is_paused = spec.is_paused_upon_creation if row.is_paused is None else row.is_paused
        skips_backlog = row.skips_backlog
        if row.dialect != spec.dialect and (
            skips_backlog := catalog.skips_backlog(connection, spec)
        ):
            log.warning(
                "%s now has dialect %d, and catches up from its next run on. "
                "Backfill any earlier runs that it needs.",
                dag_id,
                spec.dialect,
            )
        catalog.update_dag(
            connection,
            dag_id,
            is_stale=False,
            is_paused=is_paused,
            skips_backlog=skips_backlog,
            parsed_at=tx.now,
            parse_ms=parsed.parse_ms,
        )
        version = self._versions.store(tx, spec, parsed, row.version_id)
        if version == tx.engine.dag(dag_id).latest:
            return
        catalog.describe_dag(connection, spec, version.id, version.source)
        catalog.set_pools_named(connection, dag_id, widest_tasks(spec))
        assets.register(tx, spec, served=True)
        tx.engine.set_paused(dag_id, is_paused)
        self._activate(tx, version, require_dag(tx, dag_id))

    def pause(self, tx: Transaction, dag_id: str, is_paused: bool) -> None:
        catalog.update_dag(tx.connection, dag_id, is_paused=is_paused)
        tx.engine.set_paused(dag_id, is_paused)
        self._schedules.poke(dag_id)
        self.has_changed = True

    def set_aside(self, tx: Transaction, dag_id: str, cause: str) -> None:
        """Stop serving a DAG until its file is parsed again."""
        row = catalog.find_dag(tx.connection, dag_id)
        if row and not row.is_stale:
            self.retire(tx, dag_id)
            text = (
                f"DAG '{dag_id}' is not scheduled because of {cause}. Edit its file to try again."
            )
            problems = [Problem(text, row.file, dag_id=dag_id)]
            catalog.set_problems(tx.connection, row.bundle_name, row.file, problems, tx.now)

    def _activate(self, tx: Transaction, version: Version, row: Any) -> None:
        spec = version.graph.spec
        tx.engine.serve(spec.dag_id, version)
        self._schedules.follow(tx, row, spec.schedule)
        self.has_changed = True

    def retire(self, tx: Transaction, dag_id: str) -> None:
        catalog.update_dag(tx.connection, dag_id, is_stale=True)
        catalog.set_pools_named(tx.connection, dag_id, {})
        assets.unregister(tx, dag_id)
        tx.engine.serve(dag_id, None)
        self._schedules.drop(tx, dag_id)
        self.has_changed = True


def widest_tasks(spec: DagSpec) -> dict[str, int]:
    """The most slots that a task needs of each pool."""
    return dict(sorted(need for task in spec.tasks for need in task.all_needs()))


def require_dag(tx: Transaction, dag_id: str) -> Any:
    row = catalog.find_dag(tx.connection, dag_id)
    if row is None:
        raise NotFound(f"There is no DAG '{dag_id}'. List the DAGs: turbofan dags list")
    return row


def _ensure_row(tx: Transaction, dag_id: str) -> Any:
    catalog.ensure_dag(tx.connection, dag_id)
    return require_dag(tx, dag_id)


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
def sync_file(tx: Transaction, message: SyncFile, *, served: Catalog) -> None:
    served.sync(tx, message.file)


@handles(CheckGraph, reads_runs=False)
def check_graph(
    tx: Transaction, message: CheckGraph, *, served: Catalog, versions: Versions
) -> None:
    instance, parsed = tx.engine.world.attempts.get(message.attempt), message.file
    if not tx.worker or not instance or not first_parse.is_awaited(run := instance.run):
        return
    # Another machine may have other settings or an older copy of the file. So its parse counts
    # only if it gives other tasks, and then only for this run.
    is_remote = tx.worker.info.kind == "remote"
    if parsed is None or (is_remote and first_parse.has_same_tasks(parsed.dags[0], run.spec)):
        tx.engine.accept_first_parse(run, run.version)
        return
    (spec,) = parsed.dags
    version = versions.store(tx, spec, parsed, run.version.id)
    # If the DAG has been served anew since the run started, that parse may be the later one.
    is_newest = run.dag.latest == run.version and not run.owner and not is_remote
    if is_newest and version.id != run.version.id:
        tx.flush()
        served.serve(tx, spec, parsed)
    tx.engine.accept_first_parse(run, version)


@handles(SyncBundle)
def sync_bundle(tx: Transaction, message: SyncBundle, *, served: Catalog) -> None:
    catalog.put_bundle(tx.connection, message.name, message.version, message.error, tx.now)
    if message.files is not None:
        files = set(message.files)
        served.drop_files(tx, lambda f: f[0] == message.name and f[1] not in files)


@handles(KeepBundles)
def keep_bundles(tx: Transaction, message: KeepBundles, *, served: Catalog) -> None:
    catalog.keep_bundles(tx.connection, message.names)
    served.drop_files(tx, lambda file: file[0] not in message.names)


@handles(OfferDags)
def offer_dags(tx: Transaction, message: OfferDags, *, versions: Versions) -> None:
    worker = tx.worker
    if worker is None or not tx.actor:
        raise Conflict("Only `turbofan run` brings DAGs of its own.")
    for parsed in message.files:
        for spec in parsed.dags:
            row = _ensure_row(tx, spec.dag_id)
            version = versions.store(tx, spec, parsed, row.version_id)
            if row.is_stale:
                catalog.describe_dag(tx.connection, spec, version.id, version.source)
            assets.register(tx, spec, served=False)
            worker.own_dags[spec.dag_id] = (version.id, version.source)
    workers.put(tx.connection, worker.info, worker.own_dags)


@handles(SetPaused)
def set_paused(tx: Transaction, command: SetPaused, *, served: Catalog) -> None:
    for dag_id in command.dag_ids:
        require_dag(tx, dag_id)
    for dag_id in command.dag_ids:
        served.pause(tx, dag_id, command.is_paused)


@handles(DeleteDag)
def delete_dag(
    tx: Transaction,
    command: DeleteDag,
    *,
    served: Catalog,
    roster: Roster,
    callbacks: Callbacks,
    backfills: Backfills,
) -> None:
    """A DAG that a file still has starts afresh: paused as a new one, with no history."""
    dag_id, connection = command.dag_id, tx.connection
    require_dag(tx, dag_id)
    dag = tx.engine.dag(dag_id)
    in_use = any(run.state is RunState.RUNNING or run.live_attempts for run in dag.runs.values())
    if in_use or any(dag_id in w.own_dags for w in roster.workers.values()):
        raise Conflict(f"DAG '{dag_id}' has a running run. Cancel it, or wait for it to end.")
    for run in list(dag.runs.values()):
        tx.engine.delete_run(run)
    run_pks = state_reads.run_pks(connection, dag_id)
    callbacks.forget_runs(tx, set(run_pks))
    state_writes.delete_runs(connection, run_pks)
    latest = dag.latest
    code = catalog.code_of(connection, latest.id) if latest else ""
    served.retire(tx, dag_id)
    backfills.open.pop(dag_id, None)
    catalog.delete_dag(connection, dag_id)
    if latest:
        served.serve(tx, latest.graph.spec, ParsedFile(latest.source, code=code))
    tx.after_commit.append(partial(discard_logs, [tx.settings.home.dag_logs(dag_id)]))
