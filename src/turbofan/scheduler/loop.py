"""The scheduler's loop: take what has arrived, apply it in one transaction, commit, then act.

Memory runs ahead of the store during a transaction. So when one fails, this scheduler is thrown
away and a new one recovers from the store, just as after a crash. Workers send again what was
not acknowledged.
"""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

import msgspec
from sqlalchemy import Connection

from turbofan import clock
from turbofan.errors import Invalid, TurbofanError, Unavailable
from turbofan.protocol import channel as wire
from turbofan.protocol.channel import Channel
from turbofan.protocol.link import LAZY_S
from turbofan.protocol.messages import Call, Change
from turbofan.protocol.work import Gone
from turbofan.scheduler import effects, recovery
from turbofan.scheduler.admin.audit import events_of
from turbofan.scheduler.connections import Envelope, Sender
from turbofan.scheduler.faults import Fault
from turbofan.scheduler.inbox import NotYet
from turbofan.scheduler.state import SchedulerState
from turbofan.scheduler.transaction import Transaction, watch_queries
from turbofan.scheduler.workers.reports import holds_nothing_up
from turbofan.store.access import audit
from turbofan.store.cluster import lease
from turbofan.store.database import Database, cause_of, is_outage

log = logging.getLogger(__name__)

LISTEN_S = 0.001
"""The least wait for messages between two parts of a long job, such as a map's expansion. Reading
one takes several rounds of the event loop, and it would otherwise wait for a part in each."""
BUDGET_S = 0.1
"""A transaction takes no more messages after this long, so a backlog is answered in steps."""
WINDOW_MESSAGES = 1000
WINDOW_BYTES = 16 * 1024 * 1024
"""The most that one connection may have in the inbox. It is not read on until that is handled,
which slows its sender and nobody else."""


class Scheduler:
    def __init__(self, database: Database, term: int, state: SchedulerState) -> None:
        self.state = state
        self.commits = 0
        self._database = database
        self._term = term
        self._inbox = state.inbox.items
        self._wake = state.inbox.wake
        self._flush = partial(effects.flush, state)
        self._senders: set[Sender] = set()
        self._lazy_timer: asyncio.TimerHandle | None = None
        self._renew_at = 0.0
        watch_queries(database)
        self._inbox.append(partial(recovery.recover, state))

    async def run(self) -> None:
        """Schedule until asked to step down. Raises `Deposed`, or what made it fail."""
        loop = asyncio.get_running_loop()
        try:
            while not self.state.membership.must_step_down:
                self._wake.clear()
                self.step()
                if self._inbox:
                    await asyncio.sleep(0)
                    continue
                timer = loop.call_later(max(self.idle_s(), LISTEN_S), self._wake.set)
                await self._wake.wait()
                timer.cancel()
        finally:
            self._close_connections()
            await self.state.timetables.close()

    async def converse(self, channel: Channel) -> None:
        sender = Sender(channel)
        self._senders.add(sender)
        try:
            with suppress(ConnectionError, msgspec.DecodeError):
                while sender.is_open:
                    await self._read_window(sender)
        finally:
            sender.is_open = False
            self._senders.discard(sender)
            channel.close()
            self.state.inbox.drop_held(sender)
            if sender.worker:
                self.state.inbox.submit(partial(self.state.membership.disconnect, sender=sender))

    async def _read_window(self, sender: Sender) -> None:
        messages = size = 0
        while messages < WINDOW_MESSAGES and size < WINDOW_BYTES:
            data = await sender.channel.receive()
            if self.receive(sender, wire.decode(data)):
                self._wake.set()
            elif self._lazy_timer is None:
                self._lazy_timer = asyncio.get_running_loop().call_later(LAZY_S, self._wake.set)
            messages, size = messages + 1, size + len(data)
        if sender.is_open:
            sender.caught_up.clear()
            self.state.inbox.submit(lambda _: sender.caught_up.set())
            await sender.caught_up.wait()

    def receive(self, sender: Sender, frame: wire.Frame) -> bool:
        """Put a message in the inbox. Returns whether it needs a commit now, and not just soon."""
        if sender.worker:
            sender.worker.seen_at = time.monotonic()
        try:
            message = frame.message()
            if not isinstance(message, Call) or type(message) not in self.state.handlers:
                raise Invalid(f"The scheduler does not take {frame.kind}.")
        except Invalid as error:
            sender.channel.send(wire.encode_error(frame.id, error))
            return False
        self._inbox.append(Envelope(sender, frame.id, message))
        if isinstance(message, Gone) and holds_nothing_up(self.state.engine, message):
            return False
        return not frame.lazy

    def idle_s(self) -> float:
        state = self.state
        if state.backfills.can_start_runs(state.engine):
            return 0
        delay = min(self._renew_at - time.monotonic(), state.membership.next_check_in_s())
        times = (
            state.engine.next_tick(),
            state.schedules.next(),
            state.deadlines.next,
            state.alarms.next,
        )
        if due := min(filter(None, times), default=None):
            delay = min(delay, (due - clock.now()).total_seconds())
        return delay

    def step(self) -> None:
        """Apply what has arrived in one transaction, and then send what follows from it."""
        state = self.state
        if self._lazy_timer:
            self._lazy_timer.cancel()
            self._lazy_timer = None
        with self._database.write() as connection, self._begin(connection) as tx:
            # After a fault each row is written at once, which shows whose the store refuses.
            if not state.faults.are_recent:
                tx.batch.start_holding()
            state.engine.tick(tx.now)
            began = time.monotonic()
            for _ in range(len(self._inbox)):
                item = self._inbox.popleft()
                if isinstance(item, Envelope):
                    self._handle(tx, item)
                else:
                    item(tx)
                if time.monotonic() - began > BUDGET_S:
                    break
            is_renewal_due = began >= self._renew_at
            effects.conclude(state, tx, housekeeping=is_renewal_due)
            if tx.changed or is_renewal_due:
                state.revision += tx.changed
                lease.renew(tx.batch, self._term, state.revision, clock.now())
            else:
                tx.batch.write()
                lease.check(connection, self._term)
        if is_renewal_due:
            self._renew_at = time.monotonic() + lease.RENEW_S
        self.commits += 1
        for act in tx.after_commit:
            act()

    def _begin(self, connection: Connection) -> Transaction:
        state = self.state
        return Transaction(
            state.engine,
            self._database,
            state.options,
            connection,
            clock.now(),
            state.revision + 1,
            self._flush,
        )

    def _handle(self, tx: Transaction, envelope: Envelope) -> None:
        kind, send = type(envelope.message), envelope.sender.channel.send
        handler = self.state.handlers[kind]
        if handler.reads_runs:
            try:
                tx.flush()
            except Exception:
                # Nothing of the message was applied, so its sender is told to try again.
                self._inbox.appendleft(envelope)
                raise
        else:
            tx.flush_before_reading()
        tx.envelope = envelope
        try:
            message = envelope.message
            result = handler.function(tx, message)
            if isinstance(message, Change) and message.author:
                audit.record(tx.connection, message.author, events_of(message, result))
            reply = wire.encode_reply(envelope.id, result)
            tx.changed |= not handler.read_only
        except NotYet:
            return
        except TurbofanError as error:
            reply = wire.encode_error(envelope.id, error)
        except Exception as error:
            # Refusing the message keeps its sender from bringing down the next scheduler too.
            if not isinstance(error, Fault) and not is_outage(error):
                cause = cause_of(error)
                refusal = Invalid(f"The scheduler could not apply this {kind.__name__}: {cause}")
                send(wire.encode_error(envelope.id, refusal))
            raise
        finally:
            tx.envelope = None
            tx.stop_watching_reads()
        tx.after_commit.append(partial(send, reply))

    def _close_connections(self) -> None:
        """Close every connection, telling those who would not ask again that they may."""
        refusal = Unavailable("The scheduler stopped before it applied this. Try again.")
        for item in self._inbox:
            if isinstance(item, Envelope) and not item.message.repeatable:
                item.sender.channel.send(wire.encode_error(item.id, refusal))
        for sender in self._senders:
            sender.is_open = False
            sender.caught_up.set()
            sender.channel.close()
