"""Everything that the scheduler keeps in memory. All of it can be rebuilt from the store."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING

from turbofan import clock
from turbofan.core.engine import Engine
from turbofan.executors.base import Executor
from turbofan.scheduler.admin.catalog import Catalog
from turbofan.scheduler.admin.pools import Pools
from turbofan.scheduler.admin.stats import Statistics
from turbofan.scheduler.faults import Faults
from turbofan.scheduler.runs.schedules import Schedules
from turbofan.scheduler.runs.timetables import Plans
from turbofan.scheduler.sdk.xcom_cache import Sequences
from turbofan.scheduler.workers.callbacks import Callbacks
from turbofan.scheduler.workers.deferrals import Triggers
from turbofan.scheduler.workers.dispatch import Dispatcher
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.database import Database

if TYPE_CHECKING:
    from turbofan.core.model import Backfill
    from turbofan.scheduler.turn import Envelope, Turn


class State:
    def __init__(
        self,
        database: Database,
        faults: Faults,
        *,
        serving: bool,
        executor: Executor | None,
        submit: Callable[[Envelope | Callable[[Turn], None]], None],
    ) -> None:
        config = database.settings.airflow
        self.database = database
        self.faults = faults
        self.serving = serving
        self.submit = submit
        """Gives the next turn a message to handle again, or a job."""
        self.revision = 0
        self.stepping_down = False
        self.clears_state_on_success = config.flag("state_store", "clear_on_success", False)
        self.uses_schedules = config.flag("scheduler", "use_job_schedule", True)

        parallelism = max(config.integer("core", "parallelism", 32), 0)
        self.engine = Engine(clock.now(), parallelism, new_id=lambda: str(uuid.uuid4()))
        self.catalog = Catalog()
        self.pools = Pools()
        self.backfills: dict[int, Backfill] = {}
        self.roster = Roster(tasks_go_to_broker=executor is not None)
        self.dispatcher = Dispatcher(executor)
        self.triggers = Triggers()
        self.callbacks = Callbacks()
        self.plans = Plans()
        self.schedules = Schedules()
        self.sequences = Sequences()
        self.statistics = Statistics()
        self.awaiting: list[Envelope] = []
        """Messages that wait for a run or a callback to end."""
        self.past_changed: set[str] = set()
        """The DAGs in which something happened that `depends_on_past` may be waiting for."""

    def wake_awaiting(self) -> None:
        envelopes, self.awaiting = self.awaiting, []
        for envelope in envelopes:
            self.submit(envelope)
