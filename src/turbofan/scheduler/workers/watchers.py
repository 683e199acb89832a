"""Asset watchers: triggers that run for as long as an unpaused DAG is scheduled by their asset.

Watchers with the same class and arguments share one trigger, whose id is a digest of those. The
worker that runs it is stored, so a new scheduler waits for that worker to come back or to be lost
before it starts another. A trigger that ends is started again, after a growing wait if it failed.
"""

import hashlib
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from turbofan.core.outcomes import Crashed, TriggerOutcome
from turbofan.core.spec import AssetSpec, DagSource, TriggerSpec, WatcherSpec
from turbofan.errors import Stale
from turbofan.protocol.work import Grant, InstanceKey, StartTrigger, StopTrigger
from turbofan.scheduler.admin.catalog import Catalog
from turbofan.scheduler.connections import KnownWorker
from turbofan.scheduler.runs.assets import create_due_runs
from turbofan.scheduler.sdk.registry import Caller, Reply, answers
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.assets import assets, events, watchers
from turbofan.store.assets.watchers import WATCHERS, Declared
from turbofan.store.queries.assets import USES

log = logging.getLogger(__name__)

_PREFIX = "watcher-"
LONGEST_WAIT_S = 60
HEALTHY_AFTER = timedelta(seconds=60)
"""A trigger that has run for this long has got over its earlier failures."""
MAX_ERROR_CHARS = 10_000


def is_watcher(trigger_id: str) -> bool:
    return trigger_id.startswith(_PREFIX)


@dataclass
class _Declaration:
    spec: WatcherSpec
    dag_id: str
    source: DagSource
    assets: dict[int, AssetSpec] = field(default_factory=dict)
    is_wanted: bool = False


@dataclass
class _Placement:
    worker: str | None
    since: datetime
    """When it started or, with no worker, when it may start."""
    failures: int = 0
    last_event: str | None = None


class Watchers:
    def __init__(self, roster: Roster, catalog: Catalog) -> None:
        self._roster = roster
        self._catalog = catalog
        self._declared: dict[str, _Declaration] = {}
        self._placed: dict[str, _Placement] = {}

    def load(self, tx: Transaction) -> None:
        for row in WATCHERS.fetch(tx.connection):
            worker = row.worker if row.worker in self._roster.workers else None
            self._placed[row.trigger] = _Placement(worker, tx.now, bool(row.error), row.last_event)
        self._follow_catalog(tx)

    def assign(self, tx: Transaction) -> None:
        if self._catalog.has_changed:
            self._follow_catalog(tx)
        for trigger_id, placed in self._placed.items():
            if placed.worker is None and placed.since <= tx.now:
                if self._declared[trigger_id].is_wanted and (takers := self._roster.takers(None)):
                    self._start(tx, trigger_id, takers[0])
            elif placed.worker and placed.failures and tx.now - placed.since > HEALTHY_AFTER:
                placed.failures = 0
                _store(tx, trigger_id, error=None)

    def reconcile(self, tx: Transaction, worker: KnownWorker, running: Collection[str]) -> None:
        for trigger_id, placed in self._placed.items():
            if placed.worker == worker.id and trigger_id not in running:
                placed.worker = None
                _store(tx, trigger_id, worker=None)
        for trigger_id in filter(is_watcher, running):
            if trigger_id not in self._placed or self._placed[trigger_id].worker != worker.id:
                self._roster.order(tx, worker.id, StopTrigger(trigger_id, cancelled=False))

    def end(
        self, tx: Transaction, trigger_id: str, worker: KnownWorker, outcome: TriggerOutcome
    ) -> None:
        placed = self._placed.get(trigger_id)
        if not placed or placed.worker != worker.id:
            return
        error = None
        if isinstance(outcome, Crashed):
            error = "".join(outcome.traceback)[-MAX_ERROR_CHARS:].replace("\0", "")
            log.error("Asset watcher %r failed:\n%s", self._declared[trigger_id].spec.name, error)
            _store(tx, trigger_id, failed_at=tx.now)
        placed.worker, placed.failures = None, placed.failures + 1 if error else 0
        wait = timedelta(seconds=min(2**placed.failures, LONGEST_WAIT_S))
        placed.since = (tx.now if error else placed.since) + wait
        _store(tx, trigger_id, worker=None, error=error)

    def record(self, tx: Transaction, event: "WatcherEvent") -> None:
        """Also from a trigger that has just been stopped, since its source may not repeat it."""
        if event.trigger not in self._declared:
            raise Stale("No DAG declares this watcher any more.")
        placed = self._placed[event.trigger]
        if placed.last_event == event.id:
            return
        placed.last_event, placed.failures = event.id, 0
        _store(tx, event.trigger, last_event=event.id, error=None)
        extra, woken = {"from_trigger": True, "payload": event.payload}, set[str]()
        for asset_id in self._declared[event.trigger].assets:
            asset = assets.get(tx.connection, asset_id)
            events.add(tx.connection, asset, extra, None, (), tx.now)
            woken.update(events.enqueue(tx.connection, asset, (), tx.now))
        for dag_id in sorted(woken):
            create_due_runs(tx, dag_id)

    def _follow_catalog(self, tx: Transaction) -> None:
        self._catalog.has_changed = False
        self._declared, rows = _declarations(tx)
        if not self._declared and not self._placed:
            return
        watchers.replace_all(tx.connection, rows, tx.now)
        for trigger_id in self._placed.keys() | self._declared.keys():
            placed = self._placed.setdefault(trigger_id, _Placement(None, tx.now))
            is_wanted = trigger_id in self._declared and self._declared[trigger_id].is_wanted
            if placed.worker and not is_wanted:
                self._roster.order(tx, placed.worker, StopTrigger(trigger_id, cancelled=False))
                placed.worker = None
            _store(tx, trigger_id, is_wanted=is_wanted, worker=placed.worker)
            if trigger_id not in self._declared:
                del self._placed[trigger_id]

    def _start(self, tx: Transaction, trigger_id: str, worker: KnownWorker) -> None:
        declared, placed = self._declared[trigger_id], self._placed[trigger_id]
        placed.worker, placed.since = worker.id, tx.now
        _store(tx, trigger_id, worker=worker.id)
        order = StartTrigger(
            trigger_id,
            InstanceKey(declared.dag_id, "", declared.spec.name),
            try_number=0,
            source=declared.source,
            spec=TriggerSpec(declared.spec.classpath, declared.spec.kwargs, next_method=""),
            grant=Grant({}, {}, tx.now),
            watched=tuple(declared.assets.values()),
        )
        self._roster.order(tx, worker.id, order)


class WatcherEvent(Struct):
    trigger: str
    id: str
    payload: Any


@answers(WatcherEvent)
def record_event(tx: Transaction, caller: Caller, event: WatcherEvent, *, part: Watchers) -> Reply:
    part.record(tx, event)
    return None


def _declarations(tx: Transaction) -> tuple[dict[str, _Declaration], set[Declared]]:
    found: dict[str, _Declaration] = {}
    rows = set()
    served = [dag.latest for dag in tx.engine.world.dags.values() if dag.latest]
    for version in served:
        for spec in version.graph.spec.watchers:
            identity = msgspec.json.encode((spec.classpath, spec.kwargs), order="sorted")
            trigger_id = _PREFIX + hashlib.sha256(identity).hexdigest()[:32]
            first = _Declaration(spec, version.graph.spec.dag_id, version.source)
            declared = found.setdefault(trigger_id, first)
            for asset in assets.resolve(tx.connection, spec.asset):
                rows.add(Declared(asset.id, spec.name, trigger_id, spec.classpath))
                if asset.is_active:
                    declared.assets[asset.id] = spec.asset
                    uses = USES.where(asset_id=asset.id, role="schedule").fetch(tx.connection)
                    declared.is_wanted |= any(not tx.engine.dag(u.dag_id).is_paused for u in uses)
    return found, rows


def _store(tx: Transaction, trigger_id: str, **values: Any) -> None:
    watchers.update(tx.connection, trigger_id, **values)
    tx.changed = True
