"""The real scheduler on its real store, one transaction at a time, with a clock that tests move.

There is no event loop, socket or process. The test plays the worker and the user.
"""

import itertools
from datetime import timedelta
from math import inf

import msgspec

from tests.support.core import START
from tests.support.rig import offer
from turbofan import clock
from turbofan.core.outcomes import Succeeded
from turbofan.core.spec import DagSource, DagSpec
from turbofan.errors import TurbofanError
from turbofan.procs.identity import ProcessId
from turbofan.protocol import channel as wire
from turbofan.protocol import work
from turbofan.protocol.dags import ParsedFile, SyncFile
from turbofan.scheduler import loop
from turbofan.scheduler.connections import Sender
from turbofan.scheduler.faults import Faults
from turbofan.scheduler.state import SchedulerState
from turbofan.store.cluster import lease


class Frames(list):
    """A channel that keeps what is sent on it."""

    send = list.append

    def close(self):
        pass


class SteppedScheduler:
    def __init__(self, database, monkeypatch):
        self.database = database
        self.now = START
        self.slots = ()
        """What every timetable offers."""
        self.questions = []
        self.answers_questions = True
        self.attempts = {}
        """The `Start` of each attempt that the worker holds."""
        self.killed = set()
        self._ids = itertools.count(1)
        self._unanswered = {}
        self._info = work.WorkerInfo("worker", "server", ProcessId.of(), lease_s=3600)
        monkeypatch.setattr(clock, "now", lambda: self.now)
        monkeypatch.setattr(loop, "BUDGET_S", inf)
        with database.read() as connection:
            self._term = lease.read(connection).term
        self.restart()

    def restart(self):
        """A new scheduler takes over. The worker sends again what has not been answered."""
        state = SchedulerState(self.database.settings, Faults())
        self.scheduler = loop.Scheduler(self.database, self._term, state)
        self._sender = Sender(Frames())
        again, self._unanswered = self._unanswered, {}
        self.post(work.Hello(self._info, tuple(self.attempts)))
        for message, on_reply in again.values():
            self.post(message, on_reply)

    def post(self, message, on_reply=lambda reply: None):
        """Leave a message for the next transaction. `on_reply` gets the reply or the error."""
        id = next(self._ids)
        self._unanswered[id] = message, on_reply
        self.scheduler.receive(self._sender, wire.decode(wire.encode_message(id, message)))

    def step(self, *, crash=False):
        """Commit once. With `crash`, the scheduler dies before anything is sent."""
        self.now += timedelta(milliseconds=1)
        self.scheduler.step()
        if crash:
            self.restart()
        while self._sender.channel:
            frame = wire.decode(self._sender.channel.pop(0))
            if frame.kind not in (wire.REPLY, wire.ERROR):
                self._obey(frame.message())
                continue
            message, on_reply = self._unanswered.pop(frame.id)
            if frame.kind == wire.ERROR:
                on_reply(frame.error())
            else:
                on_reply(msgspec.msgpack.decode(frame.body, type=message.reply_type()))

    def call(self, message):
        replies = []
        self.post(message, replies.append)
        while not replies:
            self.step()
        if isinstance(replies[0], TurbofanError):
            raise replies[0]
        return replies[0]

    def settle(self):
        """Commit until the scheduler has nothing to do but wait for the worker's tasks."""
        self.step()
        while self._unanswered or self.scheduler.idle_s() <= 0:
            self.step()

    def serve(self, *tasks, dag_id="dag", **options):
        spec = DagSpec(dag_id, tasks, **{"is_paused_upon_creation": False, **options})
        self.call(SyncFile(ParsedFile(DagSource("bundle", f"{dag_id}.py"), (spec,))))

    def finish_attempts(self, outcome=None):
        """Run each attempt that has been started to its end, and return their keys."""
        self.settle()
        held, self.attempts = self.attempts, {}
        for attempt in held:
            self.post(work.Claim(attempt))
            self.post(work.Finish(attempt, outcome or Succeeded()))
            self.post(work.Gone(attempt))
        self.settle()
        return [start.key for start in held.values()]

    def finish_all(self, outcome=None):
        return [key for keys in iter(lambda: self.finish_attempts(outcome), []) for key in keys]

    def fetch(self, listing):
        with self.database.read() as connection:
            return listing.fetch(connection)

    def _obey(self, order):
        match order:
            case work.Start():
                self.attempts[order.attempt] = order
            case work.Kill():
                self.killed.add(order.attempt)
            case work.Plan(plan, _, question):
                self.questions.append(order)
                if self.answers_questions:
                    self.post(work.Planned(plan, offer(self.slots, question)))
