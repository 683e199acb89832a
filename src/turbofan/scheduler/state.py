"""The parts of one scheduler, and which of the others each is given.

They are all that it keeps in memory, and all can be rebuilt from the store. Only the loop, the
effects and the recovery see the whole. A handler gets the parts that it names.
"""

import importlib
import pkgutil
import uuid

from turbofan import clock
from turbofan.core.engine import Engine
from turbofan.executors.base import Executor
from turbofan.scheduler import admin, runs, sdk, workers
from turbofan.scheduler.admin.catalog import Catalog
from turbofan.scheduler.admin.pools import Pools
from turbofan.scheduler.admin.stats import Statistics
from turbofan.scheduler.admin.telemetry import Telemetry
from turbofan.scheduler.faults import Faults
from turbofan.scheduler.handlers import bind_handlers
from turbofan.scheduler.inbox import Inbox
from turbofan.scheduler.runs.alarms import Alarms
from turbofan.scheduler.runs.backfills import Backfills
from turbofan.scheduler.runs.deadlines import Deadlines
from turbofan.scheduler.runs.depends_on_past import PastRuns
from turbofan.scheduler.runs.loading import RunLoader
from turbofan.scheduler.runs.schedules import Schedules
from turbofan.scheduler.runs.timetables import NewPlanner, Timetables
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.sdk.carried import CarriedSecrets
from turbofan.scheduler.sdk.registry import SdkRequests
from turbofan.scheduler.sdk.xcom_cache import XComCache
from turbofan.scheduler.transaction import SchedulerOptions
from turbofan.scheduler.workers.callback_failures import CallbackFailures
from turbofan.scheduler.workers.callbacks import Callbacks
from turbofan.scheduler.workers.deferrals import TriggerPlacement
from turbofan.scheduler.workers.dispatch import Dispatcher
from turbofan.scheduler.workers.membership import Membership
from turbofan.scheduler.workers.roster import Roster
from turbofan.scheduler.workers.servers_secrets import ServersSecrets
from turbofan.scheduler.workers.watchers import Watchers
from turbofan.settings import Settings

# Importing a module registers its handlers.
for _package in (admin, runs, sdk, workers):
    for _module in pkgutil.iter_modules(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)


class SchedulerState:
    def __init__(
        self,
        settings: Settings,
        faults: Faults,
        *,
        executor: Executor | None = None,
        new_planner: NewPlanner | None = None,
    ) -> None:
        """A command that schedules gives `new_planner`. A server asks its workers instead."""
        config = settings.airflow
        self.options = SchedulerOptions(
            serving=new_planner is None,
            uses_schedules=config.flag("scheduler", "use_job_schedule", True),
            clears_state_on_success=config.flag("state_store", "clear_on_success", False),
        )
        self.faults = faults
        self.revision = 0

        parallelism = max(config.integer("core", "parallelism", 32), 0)
        self.engine = Engine(clock.now(), parallelism, new_id=lambda: str(uuid.uuid4()))
        self.inbox = Inbox()
        self.pools = Pools()
        self.statistics = Statistics()
        self.xcom_cache = XComCache()
        self.secrets = CarriedSecrets(settings)
        self.past_runs = PastRuns()
        self.roster = Roster()
        self.servers_secrets = ServersSecrets(self.roster, self.inbox)
        self.telemetry = Telemetry(settings, self.roster, self.pools)
        self.dispatcher = Dispatcher(self.roster, executor)
        self.triggers = TriggerPlacement(self.roster, self.secrets)
        self.callback_failures = CallbackFailures()
        self.callbacks = Callbacks(self.roster, self.inbox, self.callback_failures)
        self.timetables = Timetables(self.roster, self.inbox, new_planner)
        self.schedules = Schedules(self.timetables)
        self.versions = Versions(self.roster)
        self.loader = RunLoader(self.versions)
        self.alarms = Alarms(self.loader)
        self.deadlines = Deadlines(self.loader, self.callbacks)
        self.backfills = Backfills(self.loader, self.roster, self.timetables)
        self.catalog = Catalog(self.versions, self.schedules)
        self.watchers = Watchers(self.roster, self.catalog)
        self.membership = Membership(
            self.roster,
            self.inbox,
            self.dispatcher,
            self.triggers,
            self.watchers,
            self.callbacks,
            self.callback_failures,
            self.timetables,
            self.schedules,
        )

        parts: dict[type, object] = {type(part): part for part in vars(self).values()}
        self.sdk = parts[SdkRequests] = SdkRequests(parts)
        self.handlers = bind_handlers(parts)
