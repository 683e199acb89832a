"""The scheduler's loop: take what has arrived, apply it in one transaction, commit, then act.

Memory runs ahead of the store during a turn. So when a turn fails, this scheduler is thrown
away and a new one recovers from the store, just as after a crash. Workers send again what was
not acknowledged.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from turbofan import clock
from turbofan.errors import Invalid, TurbofanError, Unavailable
from turbofan.executors.base import Executor
from turbofan.protocol import channel as wire
from turbofan.protocol.channel import Channel
from turbofan.protocol.messages import Call
from turbofan.scheduler import effects, handlers, recovery
from turbofan.scheduler.faults import Fault, Faults
from turbofan.scheduler.state import State
from turbofan.scheduler.turn import READ_ONLY, Envelope, NotYet, Sender, Turn
from turbofan.store.cluster import lease
from turbofan.store.database import Database, cause_of, is_outage

log = logging.getLogger(__name__)

LAZY_S = 0.05
TURN_BUDGET_S = 0.1
"""A turn takes no further message after this long, so that a backlog is answered in steps."""

Job = Callable[[Turn], None]


class Scheduler:
    def __init__(
        self,
        database: Database,
        term: int,
        faults: Faults,
        *,
        serving: bool,
        executor: Executor | None,
    ) -> None:
        self._database = database
        self._term = term
        self._inbox: deque[Envelope | Job] = deque()
        self._senders: set[Sender] = set()
        self._wake = asyncio.Event()
        self._lazy_timer: asyncio.TimerHandle | None = None
        self._renew_at = 0.0
        self.turns = 0
        self.state = State(
            database, faults, serving=serving, executor=executor, submit=self._submit
        )

    async def run(self) -> None:
        """Schedule until asked to step down. Raises `Deposed`, or what made a turn fail."""
        loop = asyncio.get_running_loop()
        try:
            self._inbox.appendleft(recovery.recover)
            while not self.state.stepping_down:
                self._wake.clear()
                self._turn()
                if self._inbox or (delay := self._idle_s()) <= 0:
                    await asyncio.sleep(0)
                    continue
                timer = loop.call_later(delay, self._wake.set)
                await self._wake.wait()
                timer.cancel()
        finally:
            self._turn_away()
            await self.state.plans.close()

    async def converse(self, channel: Channel) -> None:
        sender = Sender(channel)
        self._senders.add(sender)
        try:
            with suppress(ConnectionError, msgspec.DecodeError):
                while True:
                    self._receive(sender, wire.decode(await channel.receive()))
        finally:
            sender.is_open = False
            self._senders.discard(sender)
            channel.close()
            self.state.awaiting = [e for e in self.state.awaiting if e.sender is not sender]
            if sender.worker:
                self._submit(partial(self.state.roster.disconnect, sender=sender))

    def _receive(self, sender: Sender, frame: wire.Frame) -> None:
        if sender.worker:
            sender.worker.seen_at = time.monotonic()
        try:
            message = frame.message()
            if not isinstance(message, Call) or type(message) not in handlers.HANDLERS:
                raise Invalid(f"The scheduler does not take {frame.kind}.")
        except Invalid as error:
            sender.channel.send(wire.encode_error(frame.id, error))
            return
        self._inbox.append(Envelope(sender, frame.id, message))
        if not frame.lazy:
            self._wake.set()
        elif self._lazy_timer is None:
            self._lazy_timer = asyncio.get_running_loop().call_later(LAZY_S, self._wake.set)

    def _submit(self, item: Envelope | Job) -> None:
        self._inbox.append(item)
        self._wake.set()

    def _idle_s(self) -> float:
        state = self.state
        delay = min(self._renew_at - time.monotonic(), state.roster.patrol_in_s())
        if due := min(
            filter(None, (state.engine.next_tick(), state.schedules.next())), default=None
        ):
            delay = min(delay, (due - clock.now()).total_seconds())
        return delay

    def _turn(self) -> None:
        state = self.state
        if self._lazy_timer:
            self._lazy_timer.cancel()
            self._lazy_timer = None
        with self._database.write() as connection:
            turn = Turn(state, connection, clock.now(), effects.flush)
            state.engine.tick(turn.now)
            began = time.monotonic()
            for _ in range(len(self._inbox)):
                item = self._inbox.popleft()
                if isinstance(item, Envelope):
                    self._handle(turn, item)
                else:
                    item(turn)
                if time.monotonic() - began > TURN_BUDGET_S:
                    break
            is_renewal_due = began >= self._renew_at
            effects.conclude(turn, housekeeping=is_renewal_due)
            if turn.changed or is_renewal_due:
                state.revision += turn.changed
                lease.renew(connection, self._term, state.revision, clock.now())
            else:
                lease.check(connection, self._term)
        if is_renewal_due:
            self._renew_at = time.monotonic() + lease.RENEW_S
        self.turns += 1
        for act in turn.after_commit:
            act()

    def _handle(self, turn: Turn, envelope: Envelope) -> None:
        kind, send = type(envelope.message), envelope.sender.channel.send
        turn.envelope = envelope
        try:
            reply = wire.encode_reply(envelope.id, handlers.HANDLERS[kind](turn, envelope.message))
            turn.changed |= kind not in READ_ONLY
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
            turn.envelope = None
        turn.after_commit.append(partial(send, reply))

    def _turn_away(self) -> None:
        """Close every connection, telling those who would not ask again that they may."""
        refusal = Unavailable("The scheduler stopped before it applied this. Try again.")
        for item in self._inbox:
            if isinstance(item, Envelope) and not item.message.repeatable:
                item.sender.channel.send(wire.encode_error(item.id, refusal))
        for sender in self._senders:
            sender.channel.close()
