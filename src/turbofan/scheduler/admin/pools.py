"""Editing pools, and reporting on their use."""

from collections import Counter, defaultdict, deque
from datetime import UTC, datetime, timedelta
from itertools import islice

import msgspec
from msgspec import UNSET

from turbofan.core.effects import Effects
from turbofan.core.model import Pool
from turbofan.core.pace import RATE_FORM, SavedPace, parse_rate
from turbofan.core.spec import DEFAULT_POOL
from turbofan.core.states import TaskState
from turbofan.core.why import Explainer
from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.protocol.commands import (
    DeletePool,
    EditPool,
    GetPools,
    PoolEntry,
    PoolSettings,
    PoolUse,
    PutPools,
)
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.transaction import Transaction
from turbofan.store.cluster import pools as pool_rows
from turbofan.store.dags import catalog

MAX_NAME = 256
MAX_DESCRIPTION = 10_000
MAX_SLOTS = 2**31 - 1
LISTED = 100
HISTORY_MINUTES = 60
MINUTE = timedelta(minutes=1)


class _History:
    """A pool's peak use in each recent minute."""

    def __init__(self) -> None:
        self.peaks: deque[tuple[datetime, int]] = deque(maxlen=HISTORY_MINUTES)
        self._level = 0

    def record(self, now: datetime, used: int) -> None:
        if not self.peaks or now - self.peaks[-1][0] >= MINUTE:
            this = now.replace(second=0, microsecond=0)
            missed = (this - self.peaks[-1][0]) // MINUTE if self.peaks else 1
            for ago in reversed(range(min(missed, HISTORY_MINUTES))):
                self.peaks.append((this - ago * MINUTE, self._level))
        minute, peak = self.peaks[-1]
        self.peaks[-1] = minute, max(peak, used)
        self._level = used


class Pools:
    def __init__(self) -> None:
        self.settings: dict[str, PoolSettings] = {}
        self.history: defaultdict[str, _History] = defaultdict(_History)

    def load(self, tx: Transaction) -> None:
        for pool, pace in pool_rows.read_all(tx.connection):
            if pace:
                tx.engine.restore_pace(pool.name, pace)
            self._apply(tx, pool)

    def put(self, tx: Transaction, pool: PoolSettings) -> None:
        pool_rows.put(tx.connection, pool)
        self._apply(tx, pool)

    def delete(self, tx: Transaction, name: str, successor: str | None = None) -> None:
        pool_rows.delete(tx.connection, name)
        del self.settings[name]
        history = self.history.pop(name, None)
        if history and successor:
            self.history[successor] = history
        tx.engine.delete_pool(name, successor=successor)

    def get(self, name: str) -> PoolSettings:
        if name not in self.settings:
            raise NotFound(f"There is no pool '{name}'. List the pools: turbofan pools list")
        return self.settings[name]

    def observe(self, tx: Transaction, effects: Effects) -> None:
        tasks = {instance.node for instance in effects.instances}
        for name in {name for node in tasks for name, _ in node.vertex.spec.all_needs()}:
            self.history[name].record(tx.now, tx.engine.pool(name).used)
        for pool in effects.paced_pools:
            pace = SavedPace(pool.pace.free_from, pool.pace.back_off)
            pool_rows.put_pace(tx.connection, pool.name, pace)

    def _apply(self, tx: Transaction, pool: PoolSettings) -> None:
        self.settings[pool.name] = pool
        self.history[pool.name].record(tx.now, tx.engine.pool(pool.name).used)
        tx.engine.set_pool(pool.name, pool.slots, pool.include_deferred, parse_rate(pool.rate))


@handles(PutPools)
def put_pools(tx: Transaction, command: PutPools, *, pools: Pools) -> None:
    names = Counter(pool.name for pool in command.pools)
    wanted = [_with_rate(pool, pools.settings.get(pool.name)) for pool in command.pools]
    for pool in wanted:
        _check(pool)
        if command.if_exists == "fail" and (pool.name in pools.settings or names[pool.name] > 1):
            raise Conflict(f"Pool '{pool.name}' exists already. Edit it, or use another name.")
    for pool in wanted:
        if command.if_exists == "resize" and pool.name in pools.settings:
            pool = msgspec.structs.replace(
                pools.settings[pool.name], slots=pool.slots, rate=pool.rate
            )
        pools.put(tx, pool)


@handles(EditPool)
def edit_pool(tx: Transaction, command: EditPool, *, pools: Pools) -> None:
    changes = {
        "name": command.new_name,
        "slots": command.slots,
        "description": command.description,
        "include_deferred": command.include_deferred,
        "rate": command.rate,
    }
    given = {field: value for field, value in changes.items() if value is not UNSET}
    pool = _with_rate(msgspec.structs.replace(pools.get(command.name), **given), None)
    _check(pool)
    if pool.name != command.name:
        if command.name == DEFAULT_POOL:
            raise Invalid(f"{DEFAULT_POOL} cannot be renamed.")
        if pool.name in pools.settings:
            raise Conflict(f"Pool '{pool.name}' exists already. Use another name.")
        pools.delete(tx, command.name, successor=pool.name)
    pools.put(tx, pool)


@handles(DeletePool)
def delete_pool(tx: Transaction, command: DeletePool, *, pools: Pools) -> None:
    if pools.get(command.name).name == DEFAULT_POOL:
        raise Invalid(f"{DEFAULT_POOL} cannot be deleted.")
    pools.delete(tx, command.name)


@handles(GetPools, read_only=True)
def get_pools(tx: Transaction, query: GetPools, *, pools: Pools) -> list[PoolUse]:
    gate = tx.engine.world.gate
    in_use = (name for name, pool in gate.pools.items() if pool.holders or pool.lines)
    names = {*pools.settings, *catalog.pools_named(tx.connection), *in_use}
    return [
        _use(tx, pools, tx.engine.pool(name), query.detail)
        for name in sorted(names)
        if query.name in (None, name)
    ]


def _use(tx: Transaction, pools: Pools, pool: Pool, detail: bool) -> PoolUse:
    held: Counter[TaskState] = Counter()
    for holder, slots in pool.holders.items():
        held[holder.state] += slots
    back_off = pool.pace.back_off
    until = datetime.fromtimestamp(pool.pace.paused_until, UTC)
    use = PoolUse(
        pool.name,
        pools.settings.get(pool.name),
        occupied_slots=pool.used,
        running_slots=pool.used
        - sum(held[s] for s in (TaskState.QUEUED, TaskState.DEFERRED, TaskState.SCHEDULED)),
        queued_slots=held[TaskState.QUEUED],
        deferred_slots=held[TaskState.DEFERRED] + held[TaskState.SCHEDULED],
        scheduled_slots=sum(len(line.waiting) * line.slots_in(pool) for line in pool.lines),
        waiting_tasks=sum(len(line.waiting) for line in pool.lines),
        slowed_to=back_off.rate if back_off else None,
        paused_until=until if until > tx.now else None,
    )
    if not detail:
        return use
    explainer = Explainer(tx.engine.world)
    in_turn = explainer.places(pool)
    lines = [*in_turn, *sorted(line for line in pool.lines if line not in in_turn)][:LISTED]
    history = pools.history[pool.name]
    history.record(tx.now, pool.used)
    return msgspec.structs.replace(
        use,
        holders=tuple(
            PoolEntry(holder.ref, slots, holder.state)
            for holder, slots in islice(pool.holders.items(), LISTED)
        ),
        waiters=tuple(
            PoolEntry(
                line.first().ref,
                line.slots_in(pool),
                TaskState.SCHEDULED,
                len(line.waiting),
                explainer.step_reason(line.step)
                if line.step
                else explainer.task_reason(line.first()),
            )
            for line in lines
        ),
        history=tuple(history.peaks),
    )


def _with_rate(pool: PoolSettings, stored: PoolSettings | None) -> PoolSettings:
    """Airflow's commands and files have no rate, and must not take one away."""
    rate = stored.rate if pool.rate is None and stored else pool.rate
    is_removed = rate is None or rate.strip().lower() == "none"
    return msgspec.structs.replace(pool, rate=None if is_removed else "".join(str(rate).split()))


def _check(pool: PoolSettings) -> None:
    name = pool.name
    if not name.strip() or len(name) > MAX_NAME or not name.isprintable():
        raise Invalid(f"A pool's name needs 1 to {MAX_NAME} printable characters: {name[:80]!r}")
    if not -1 <= pool.slots <= MAX_SLOTS:
        raise Invalid(
            f"Pool '{name}' needs 0 to {MAX_SLOTS:,} slots, or -1 for no limit.", field="slots"
        )
    if pool.rate is not None and parse_rate(pool.rate) is None:
        raise Invalid(
            f"The rate of pool '{name}' must be 'none', or {RATE_FORM}, not {pool.rate[:80]!r}."
        )
    if len(pool.description or "") > MAX_DESCRIPTION:
        raise Invalid(
            f"The description of pool '{name}' is over {MAX_DESCRIPTION:,} characters.",
            field="description",
        )
