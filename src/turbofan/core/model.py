"""The live state: DAGs, their unfinished runs and task instances, and the limits that those hold.

These records refer to each other, and hold no policy. `task_gate.py` explains `Limit` and `Line`,
and `shares.py` explains `Share`.
"""

from __future__ import annotations

import heapq
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from typing import Any, NamedTuple

from msgspec import Struct

from turbofan.core.graph import Graph, Vertex
from turbofan.core.outcomes import Crashed, Fired
from turbofan.core.pace import Pace
from turbofan.core.reasons import Blocker, Ref
from turbofan.core.rules import BIT, PENDING, UPSTREAM_FAILED, StateMask
from turbofan.core.spec import DagSource, DagSpec, RunSlot, TaskSpec, TriggerSpec
from turbofan.core.states import RunCause, RunState, RunType, TaskState

UNMAPPED = -1
"""The map index of a plain task, and of the placeholder of a map that has not expanded."""

HeldSlots = dict[str, tuple[str, int]]
"""As stored: for each pool that a task instance names, the pool's name by now and its slots."""


class Attempt(Struct, omit_defaults=True):
    """One process of one try, from its admission until nothing of it is left."""

    id: str
    worker: str | None = None
    claimed: bool = False
    ran_hooks: bool = False
    revoked: str | None = None
    """Why it was stopped. From then on, its requests and its outcome are refused."""


class Deferral(Struct, omit_defaults=True):
    """Kept from the deferral until the process that resumes from it has reported."""

    id: str
    trigger: TriggerSpec
    result: Fired | Crashed | None = None
    timed_out: bool = False
    awaits_input: bool = False
    """Then `trigger` names no class, and only says how the task resumes."""

    @property
    def is_over(self) -> bool:
        return self.timed_out or self.result is not None


Stop = tuple[int, Blocker | None]
"""When the gate last had to hold something back, in the order of its tickets, and why."""


class Pause(Struct, frozen=True, array_like=True):
    """An attempt that ended with its try deferred, rescheduled or awaiting an answer."""

    state: TaskState
    scheduled_at: datetime | None
    queued_at: datetime | None
    waited_for: Blocker | None
    at: datetime


@dataclass(slots=True, eq=False)
class Instance:
    node: TaskNode
    map_index: int
    max_tries: int
    state: TaskState = TaskState.NONE
    cause: str = "created"
    halted: bool = False
    """It is `skipped` or `failed` only because its run was stopped, so its work is still undone."""
    try_number: int = 0
    try_open: bool = False
    """`try_number` is under way, so the next attempt continues it."""
    scheduled_at: datetime | None = None
    queued_at: datetime | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None
    due: datetime | None = None
    """When its retry, its next poke or its deferral's timeout comes."""
    fresh_after: datetime | None = None
    attempt: Attempt | None = None
    process: Any = None
    """Where the latest attempt ran. The core only carries it."""
    deferral: Deferral | None = None
    waited_for: Blocker | None = None
    """What the gate last held the latest attempt back for."""
    pauses: tuple[Pause, ...] = ()
    """Those of the latest try."""
    reschedules: int = 0
    first_poke_at: datetime | None = None
    output_length: int | None = None
    """`None` when it has no return value."""
    skips: frozenset[str] | None = None
    map_label: str | None = None
    """Its rendered `map_index_template`."""

    line: Line | None = None
    held: tuple[Limit, ...] = ()
    holdings: dict[str, Holding] = field(default_factory=dict)
    """By the name under which the task knows each pool."""
    steps: dict[str, RunningStep] = field(default_factory=dict)
    head: tuple[tuple[int, int], str] | None = None
    """How far which of its processes has stored its results. The core only carries it."""

    @property
    def run(self) -> Run:
        return self.node.run

    @property
    def spec(self) -> TaskSpec:
        return self.node.vertex.spec

    @property
    def task_id(self) -> str:
        return self.node.vertex.spec.task_id

    @property
    def bit(self) -> int:
        """Its state as trigger rules see it. A task must not go on as if halted work were done."""
        if self.halted and self.state is TaskState.SKIPPED:
            return UPSTREAM_FAILED
        return BIT[self.state]

    @property
    def process_number(self) -> tuple[int, int]:
        """Differs for each process of a generator or a stream, and outlasts that process."""
        return self.try_number, self.reschedules

    @property
    def is_placeholder(self) -> bool:
        return self.map_index == UNMAPPED and self.spec.length is not None

    @property
    def key(self) -> tuple[int, str, int]:
        return self.run.id, self.spec.task_id, self.map_index

    @property
    def ref(self) -> Ref:
        return Ref(self.run.dag_id, self.run.run_id, self.spec.task_id, self.map_index)

    def __repr__(self) -> str:
        return f"<{self.ref} of {self.run.run_id}: {self.state}>"


@dataclass(slots=True, eq=False, repr=False)
class TaskNode:
    """One task in one run."""

    run: Run
    vertex: Vertex
    instances: dict[int, Instance] = field(default_factory=dict)
    states: StateMask = field(default_factory=StateMask)
    upstream: StateMask = field(default_factory=StateMask)
    """The states of its parents, but for those in its own mapped group."""
    length: int | None = None
    """Of a mapped task: how many instances it should have. Unknown again after a clear."""
    grown: int = 0
    limit: Limit | None = None
    lines: dict[tuple[bool, frozenset[str]], Line] = field(default_factory=dict)
    paces: dict[str, Pace] = field(default_factory=dict)
    """Of a stream: for each step that is in no pool with a rate."""

    @property
    def mask(self) -> int:
        # A task outside its own start and end dates has no instance, and never ends.
        return self.states.mask or PENDING


@dataclass(frozen=True, slots=True)
class Version:
    """A DAG as it was parsed once, and where its file was."""

    id: int
    graph: Graph
    source: DagSource


@dataclass(slots=True, eq=False, repr=False)
class Run:
    id: int
    dag: Dag
    run_id: str
    run_type: RunType
    version: Version
    slot: RunSlot
    state: RunState = RunState.QUEUED
    cause: str = "created"
    queued_at: datetime | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None
    fresh_after: datetime | None = None
    clear_number: int = 0
    conf: dict[str, Any] = field(default_factory=dict)
    user: str | None = None
    backfill: Backfill | None = None
    owner: str | None = None
    """The worker that alone executes it."""
    verdict: RunState | None = None
    """The state that it ends in whatever its leaves say, once its teardowns have run."""
    cause_code: RunCause | None = None
    """Why it has ended or got its verdict. `cause` says that to people, and decides nothing."""

    alarms_checked_at: datetime | None = None
    """The alarms that were due by then have rung, or had no need to."""
    nodes: dict[str, TaskNode] = field(default_factory=dict)
    counts: Counter[TaskState] = field(default_factory=Counter)
    live_attempts: int = 0
    limit: Limit = field(default_factory=lambda: Limit(Blocker.MAX_ACTIVE_TASKS))
    past_waiters: dict[TaskNode, dict[Instance, None]] = field(default_factory=dict)
    """Ready, except that `depends_on_past` has not been checked yet."""
    previous_run_id: str | None = None
    has_own_graph: bool = False
    """A parse for one of its tasks has been compared with its graph. See `first_parse`."""

    @property
    def dag_id(self) -> str:
        return self.dag.dag_id

    @property
    def spec(self) -> DagSpec:
        return self.version.graph.spec

    @property
    def ref(self) -> Ref:
        return Ref(self.dag_id, self.run_id)

    def node(self, vertex: Vertex) -> TaskNode:
        return self.nodes[vertex.spec.task_id]

    def instances(self) -> list[Instance]:
        return [instance for node in self.nodes.values() for instance in node.instances.values()]

    def dismantle(self) -> None:
        """Free a forgotten run. Its cycles would wait for a full collection, which is rare."""
        for node in self.nodes.values():
            node.instances.clear()
        self.nodes.clear()


@dataclass(eq=False)
class Backfill:
    id: int
    max_active_runs: int
    is_paused: bool = False
    run_backwards: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Dag:
    dag_id: str
    latest: Version | None = None
    """`None` while no served file has the DAG."""
    unpaused: Limit = field(default_factory=lambda: Limit.switch(Blocker.PAUSED))
    served: Limit = field(default_factory=lambda: Limit.switch(Blocker.NOT_SERVED))
    task_limits: dict[str, Limit] = field(default_factory=dict)
    under_way: int = 0
    """How many of its instances count against `parallelism`."""

    runs: dict[str, Run] = field(default_factory=dict)
    queues: dict[tuple[Backfill | None, str | None], list[Run]] = field(default_factory=dict)
    """Queued runs by backfill and owner, oldest first. The runs of one queue wait alike."""
    active: dict[Backfill | None, dict[Run, None]] = field(default_factory=dict)
    """The runs that are running or still have a process."""
    asked_past: dict[Run, None] = field(default_factory=dict)
    """The runs that may have `past_waiters`, so that a task's end does not look at all runs."""

    @property
    def is_paused(self) -> bool:
        return self.unpaused.room <= 0


@dataclass(slots=True, eq=False, repr=False)
class Limit:
    """At most `capacity` task instances at once. A switch lets all through, or none."""

    kind: Blocker
    capacity: float = inf
    is_switch: bool = False
    holders: dict[Instance, None] = field(default_factory=dict)
    parked: dict[Share, list[Line]] = field(default_factory=dict)
    """Heaps of the lines that it stopped, which so stand in nobody's way in their pool."""

    @classmethod
    def switch(cls, kind: Blocker) -> Limit:
        return cls(kind, capacity=0, is_switch=True)

    @property
    def room(self) -> float:
        return self.capacity - len(self.holders)


@dataclass(slots=True, eq=False, repr=False)
class Pool:
    name: str
    size: float = 0
    exists: bool = False
    """A pool that is only named, or was deleted, still counts its holders."""
    include_deferred: bool = False
    used: int = 0
    holders: dict[Instance, int] = field(default_factory=dict)
    steps: dict[RunningStep, int] = field(default_factory=dict)
    """The steps of streams that hold some of it, with the slots that each of their items takes."""
    pace: Pace = field(default_factory=Pace)

    lines: dict[Line, None] = field(default_factory=dict)
    """Every line that waits for it, wherever that is parked."""
    unfit: list[Line] = field(default_factory=list)
    stop: Stop = (0, None)
    stalled_since: datetime | None = None
    """Since when the first in line has not fitted and no holder has ended."""
    overtakers: list[Line] = field(default_factory=list)

    @property
    def free(self) -> float:
        return self.size - self.used

    @property
    def has_rate(self) -> bool:
        return self.pace.limit != inf


class Holding(NamedTuple):
    pool: Pool
    slots: int


class PoolNeed(NamedTuple):
    name: str
    pool: Pool
    slots: int


@dataclass(slots=True, eq=False, repr=False)
class RunningStep:
    """One step of a stream that is running. `stream_slots.py` explains it."""

    instance: Instance
    name: str
    pools: tuple[str, ...]
    slots: dict[str, int]
    """What each of its items takes of the pools that count items."""
    items: int = 0
    """How many it is charged for."""
    wanted: int = 0
    line: Line | None = None
    short_of: Pool | None = None
    wants_turns: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Waitlist:
    """The lines that need the same pools."""

    is_for_steps: bool
    shares: dict[Dag, Share] = field(default_factory=dict)
    queue: list[tuple[Place, Share]] = field(default_factory=list)
    """The shares that have lines, sorted."""


Rank = tuple[float, int, datetime, int, int]
"""A line's precedence and priority, both negated, its run's date and id, and its ticket."""
Place = tuple[float, int, int, Rank]


@dataclass(slots=True, eq=False, repr=False)
class Share:
    """The lines of one DAG in one waitlist."""

    dag: Dag
    waitlist: Waitlist
    heap: list[Line] = field(default_factory=list)
    under_way: int = 0
    """The instances that have left these lines and still count against `parallelism`."""
    last_start: int = 0
    """All starts are numbered."""
    place: Place | None = None
    """Where it is in its waitlist's queue."""
    has_reservation: bool = False
    """Others wait while free slots are kept for it. That lasts until it starts a task."""

    @property
    def load(self) -> int:
        return 0 if self.has_reservation else self.under_way


@dataclass(slots=True, eq=False, repr=False)
class Line:
    """The ready instances of one task in one run. They need the same things, so they wait as one.

    A line is over once it is empty, and heaps drop it when they meet it.
    """

    node: TaskNode
    share: Share
    needs: tuple[PoolNeed, ...]
    limits: tuple[Limit, ...]
    rank: Rank
    takes_turn: bool
    """Each start counts against the rates of its pools."""
    step: RunningStep | None
    """Set if its one instance is running already, and waits for slots for this step."""
    waiting: dict[int, Instance] = field(default_factory=dict)
    let_out_by: Limit | None = None
    """The limit that let it out to try again, and lets out its next line when this one leaves."""
    passes: int = 0
    stop: Stop = (0, None)
    patience: int = 1
    _order: list[int] = field(default_factory=list)

    def __lt__(self, other: Line) -> bool:
        return self.rank < other.rank

    def place(self, after: int = 0) -> Place:
        """Orders the lines of all DAGs, as they stand after so many more starts from its share."""
        return self.rank[0], self.share.load + after, self.share.last_start, self.rank

    def add(self, instance: Instance) -> None:
        self.waiting[instance.map_index] = instance
        heapq.heappush(self._order, instance.map_index)

    def first(self) -> Instance:
        while self._order[0] not in self.waiting:
            heapq.heappop(self._order)
        return self.waiting[self._order[0]]

    def slots_in(self, pool: Pool) -> int:
        return sum(need.slots for need in self.needs if need.pool is pool)

    def next_turn(self, now_s: float) -> float:
        """When the rates of all its pools allow a start."""
        rated = (pool for _, pool, _ in self.needs if self.takes_turn and pool.has_rate)
        return max((pool.pace.next_task_turn(now_s) for pool in rated), default=now_s)

    def obstacle(self) -> Limit | PoolNeed | None:
        """What stops it, other than its pools being busy."""
        for need in self.needs:
            if not need.pool.exists or need.slots > need.pool.size:
                return need
        for limit in self.limits:
            if limit.room <= 0:
                return limit
        return None
