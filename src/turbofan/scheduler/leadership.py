"""A process that can be the scheduler. It takes the lease when that is free, or else stands by."""

import asyncio
import hmac
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from turbofan import clock
from turbofan.errors import Invalid, Unavailable
from turbofan.executors.base import Executor
from turbofan.procs.identity import ProcessId
from turbofan.protocol.channel import AcceptedChannel, Channel, TcpChannel
from turbofan.scheduler.dialing import dial
from turbofan.scheduler.faults import Fault, Faults
from turbofan.scheduler.loop import Scheduler
from turbofan.scheduler.runs.timetables import NewPlanner
from turbofan.scheduler.state import SchedulerState
from turbofan.store.cluster import lease
from turbofan.store.cluster.lease import Deposed, Holder, Lease
from turbofan.store.database import Database

log = logging.getLogger(__name__)

SERVER_POLL_S = 0.5
COMMAND_POLL_S = 0.1
COURTESY_S = 2.0
"""How long a command that stepped down for a server leaves the lease to it."""
RECOVERY_DELAYS_S = (0, 0.2, 1, 2)


class Candidate:
    def __init__(
        self,
        database: Database,
        *,
        new_planner: NewPlanner | None = None,
        executor: Executor | None = None,
        on_holder: Callable[[Holder | None, bool], None] = lambda *_: None,
    ) -> None:
        """A command, which schedules only until a server comes, gives `new_planner`.

        `on_holder` hears who has the lease, and whether that is this process.
        """
        self._database = database
        self._new_planner = new_planner
        self._serving = new_planner is None
        self._executor = executor
        self._on_holder = on_holder
        self._scheduler: Scheduler | None = None
        self._token = secrets.token_urlsafe(32)
        self._conversations: set[asyncio.Task[None]] = set()
        self._has_tried_lease = asyncio.Event()
        self._complaint: str | None = None
        database.cipher  # noqa: B018 - fails now if the key is wrong

    async def dial(self) -> Channel:
        """Connect to whoever holds the lease."""
        await self._has_tried_lease.wait()
        return await dial(self._database)

    async def run(self) -> None:
        host = self._database.settings.environ.get("TURBOFAN_SCHEDULER_HOST") or "127.0.0.1"
        try:
            listener = await asyncio.start_server(self._accept, host, 0, limit=2**20)
        except OSError as error:
            raise Invalid(f"Cannot listen on TURBOFAN_SCHEDULER_HOST {host!r}: {error}") from None
        port = listener.sockets[0].getsockname()[1]
        key_id = self._database.cipher.key_id
        process = ProcessId.of(only_machine=not self._database.settings.uses_postgres)
        holder = Holder(process, self._serving, host, port, self._token, key_id)
        try:
            while True:
                term = await self._take_lease(holder)
                self._on_holder(holder, True)
                await self._lead(term)
                self._on_holder(None, False)
                if not self._serving:
                    await asyncio.sleep(COURTESY_S)
        finally:
            listener.close()
            for conversation in self._conversations:
                conversation.cancel()

    async def _take_lease(self, holder: Holder) -> int:
        seen: Lease | None = None
        seen_since = 0.0
        while True:
            try:
                current = await asyncio.to_thread(self._read_lease)
                if current != seen:
                    seen, seen_since = current, time.monotonic()
                other = current.holder
                self._on_holder(other, False)
                is_expired = time.monotonic() - seen_since > lease.TTL_S
                if (
                    other in (None, holder)
                    or is_expired
                    or (other and other.process.is_known_dead())
                ):
                    with self._database.write() as connection:
                        self._database.cipher.require_current(connection)
                        term = lease.take(connection, current, holder, clock.now())
                    if term:
                        return term
            except Unavailable as error:
                # The holder could not renew its lease during the outage, so start counting anew.
                seen = None
                self._complain(error)
            self._has_tried_lease.set()
            is_server_leading = seen and seen.holder and seen.holder.serving
            await asyncio.sleep(SERVER_POLL_S if is_server_leading else COMMAND_POLL_S)

    def _read_lease(self) -> Lease:
        with self._database.read() as connection:
            return lease.read(connection)

    async def _lead(self, term: int) -> None:
        self._has_tried_lease.set()
        failures, faults = 0, Faults()
        try:
            while True:
                state = SchedulerState(
                    self._database.settings,
                    faults,
                    executor=self._executor,
                    new_planner=self._new_planner,
                )
                self._scheduler = scheduler = Scheduler(self._database, term, state)
                try:
                    return await scheduler.run()
                except Deposed:
                    log.warning("Another process has taken over the scheduling")
                    return None
                except Unavailable as error:
                    self._complain(error, again=scheduler.commits > 10)
                except Exception as error:
                    log.exception("The scheduler failed to commit, so it recovers from the store")
                    if isinstance(error, Fault):
                        faults.note(error)
                finally:
                    self._scheduler = None
                failures = 0 if scheduler.commits > 10 else failures + 1
                await asyncio.sleep(RECOVERY_DELAYS_S[min(failures, len(RECOVERY_DELAYS_S) - 1)])
        finally:
            with suppress(Unavailable), self._database.write() as connection:
                lease.release(connection, term)

    def _complain(self, error: Unavailable, *, again: bool = False) -> None:
        if again or str(error) != self._complaint:
            log.error("%s. Nothing is lost, and work goes on as soon as it can be.", error)
        self._complaint = str(error)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        conversation = asyncio.create_task(self._converse(AcceptedChannel(reader, writer)))
        self._conversations.add(conversation)
        conversation.add_done_callback(self._conversations.discard)

    async def _converse(self, channel: TcpChannel) -> None:
        try:
            with suppress(OSError):
                token = await asyncio.wait_for(channel.receive(limit=256), lease.TTL_S)
                if hmac.compare_digest(token, self._token.encode()) and self._scheduler:
                    await self._scheduler.converse(channel)
        finally:
            channel.close()
