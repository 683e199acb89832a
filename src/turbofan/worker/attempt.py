"""One attempt on a worker, from the order to the death of its last process."""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from datetime import timedelta

import msgspec

from turbofan import clock
from turbofan.core.outcomes import Failed, Outcome
from turbofan.errors import Invalid, TurbofanError, Unavailable
from turbofan.processes import ProcessId
from turbofan.protocol.link import Link
from turbofan.protocol.work import Claim, Finish, Grant, Request, RunCallback, Start, Started
from turbofan.worker import control
from turbofan.worker.account import Account
from turbofan.worker.bundles import Bundles
from turbofan.worker.hosts import Hosts, Need
from turbofan.worker.lease import Lease
from turbofan.worker.logs import Event, Logs, LogSink, event
from turbofan.worker.outcomes import HITL_REQUESTS, HUMAN_IN_THE_LOOP, outcome_of
from turbofan.worker.pacer import Turn
from turbofan.worker.process import Process, describe_exit, to_own_log
from turbofan.worker.requests import Body, refuse

log = logging.getLogger(__name__)

HOLD_LOG_S = 0.25
"""The start-up line opens the log, and waits this long at most for the task's first line."""
MAX_HELD_EVENTS = 2000
PROCESS_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Workshop:
    """What all the attempts of a worker share."""

    link: Link
    hosts: Hosts
    bundles: Bundles
    logs: Logs
    is_remote: bool
    kill_grace_s: float
    lease: Lease


class Attempt:
    """A task's attempt, or a callback, which is claimed and run in the same way."""

    def __init__(self, shop: Workshop, order: Start | RunCallback) -> None:
        self._shop = shop
        self._link = shop.link
        self._order = order
        self.id = order.attempt if isinstance(order, Start) else order.callback
        self.is_task = isinstance(order, Start)
        self._account = Account(order.source, order.key.dag_id, self._queued_s())
        self._need: Need | None = None
        self._process: Process | None = None
        self._turn: Turn | None = None
        self._sink: LogSink | None = None
        self._held: list[Event] | None = []
        self._hold_timer: asyncio.TimerHandle | None = None
        self._preparing: asyncio.Task[None] | None = None
        self._kill_timer: asyncio.TimerHandle | None = None
        self._kill_cause: str | None = None
        self._user: str | None = None
        self._finished = False
        self.is_claimed = False
        """Set when the claim is sent, since the scheduler may grant it from then on."""

    def kill(self, cause: str) -> None:
        if self._kill_cause:
            return
        self._kill_cause = cause
        if self._sink and self._process:
            self._write([event(f"Stopping the task: {cause}", "warning")])
            self._process.signal(signal.SIGTERM)
            loop = asyncio.get_running_loop()
            self._kill_timer = loop.call_later(self._shop.kill_grace_s, self._process.kill)
        elif self._preparing:
            self._preparing.cancel()

    async def run(self) -> str:
        """Returns how the attempt ended, once none of its processes is left."""
        try:
            with self._shop.bundles.in_use(self._order.source):
                return await self._run()
        except Exception as error:
            log.exception("The worker failed to supervise %s", self._order.key)
            if self._sink and self._process:
                self._process.kill()
                await self._process.wait()
            return f"its worker failed: {error!r}"
        finally:
            self._tidy()
            if self._sink:
                await self._sink.close()

    async def _run(self) -> str:
        if self._kill_cause:
            return self._kill_cause
        # In a task of its own, so that a kill can cancel this part alone.
        self._preparing = asyncio.create_task(self._prepare_and_start())
        try:
            await self._preparing
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if not self._kill_cause or (task and task.cancelling()):
                raise
            return self._kill_cause
        except TurbofanError as error:
            return str(error)
        assert self._process
        return await self._supervise(self._process)

    async def _prepare_and_start(self) -> None:
        """Raises the cause if the attempt ends with no process having got its job."""
        try:
            process = await self._get_process()
        except TurbofanError as error:
            # Claimed, so that it counts as a failed try instead of being queued for ever.
            await self._claim(None)
            self._open_log()
            self._begin(time.monotonic())
            self._write([event(str(error), "error")])
            raise
        grant = await self._claim(ProcessId.of(process.pid))
        self._shop.lease.cover()
        process.output.sink = self._write
        process.requests.handler = self._serve
        self._job = self._make_job(grant)
        process.send(self._job)
        self._open_log()
        self._hold_timer = asyncio.get_running_loop().call_later(HOLD_LOG_S, self._begin)
        if self._turn and self._need and self._need.host:
            self._turn.follow(process.pid)
            self._need.host.fork_ahead()

    async def _get_process(self) -> Process:
        order, account = self._order, self._account
        account.failed_phase, account.cold_reason = "bundle", "the bundle was not ready"
        began = time.monotonic()
        try:
            root = await self._shop.bundles.prepare(order.source)
        finally:
            account.bundle_s = time.monotonic() - began
        sent_at = order.sent_at if isinstance(order, Start) else order.fresh_after
        reuse = isinstance(order, Start) and order.reuse_process
        for _ in range(PROCESS_ATTEMPTS):
            self._tidy()
            account.failed_phase, account.cold_reason = "spawn", "no process could be started"
            self._need = need = Need(
                order.source, root, order.key, order.fresh_after, sent_at, reuse
            )
            began = time.monotonic()
            host = await self._shop.hosts.acquire(need)
            assert host.parse
            account.cold_reason = need.cold_reason
            if need.cold_reason:
                account.parse_s += max(host.parse_span[1] - max(host.parse_span[0], began), 0)
                account.slowest = host.parse.slowest
            if need.parsed_ahead:
                account.add_earlier_parse(host.parse_span[1] - host.parse_span[0])
            self._held, host.said = host.said, []
            if host.parse.failure:
                account.failed_phase = "parse"
                raise Invalid(host.parse.failure)
            self._process, self._turn = await host.take(reuse)
            try:
                await self._process.born()
            except Unavailable as error:
                failure = error
                continue
            if self._process.is_alive:
                account.failed_phase = None
                return self._process
            failure = Unavailable("Each process that was started for the task died at once.")
        raise failure

    async def _claim(self, process: ProcessId | None) -> Grant:
        self.is_claimed = True
        return await self._link.call(Claim(self.id, process))

    def _make_job(self, grant: Grant) -> control.Job:
        order = self._order
        if isinstance(order, Start):
            return control.Job(order.key, grant, reuse=order.reuse_process)
        hooks = control.Hooks(order.of_run, order.state, order.cause)
        return control.Job(order.key, grant, hooks=hooks)

    async def _supervise(self, process: Process) -> str:
        cause = None
        parse_began = 0.0
        while message := await process.receive():
            match message:
                case control.Began(at):
                    self._begin(at)
                case control.Unable():
                    cause = process.output.masker.text(message.cause)
                    if self._held is not None:
                        self._account.failed_phase = "spawn" if self._user else "parse"
                    self._begin()
                    self._write([event(cause, "error")])
                case control.SwitchingUser(user):
                    self._begin(user_switch="before", run_as_user=user)
                    self._user, self._held = user, []
                case control.Switched() if self._need and self._need.host:
                    process.send(msgspec.structs.replace(self._need.host.order, describe=False))
                    process.send(self._job)
                case control.Parsing():
                    parse_began = time.monotonic()
                case control.Parsed():
                    self._account.parse_s += time.monotonic() - parse_began
                    self._account.cold_reason = f"the file was parsed again as {self._user}"
                    self._account.slowest = message.slowest
                case control.ParseTimedOut(timeout_s):
                    self._account.parse_s += timeout_s
                    self._account.failed_phase = "parse"
                    cause = f"parsing the file as {self._user} timed out after {timeout_s:g} s"
                    process.kill()
                case control.Idle() if not self._kill_cause and self._need and self._need.host:
                    process.output.drain(whole=True)
                    process.output.sink, process.requests.handler = to_own_log, refuse
                    self._need.host.take_back(process)
                    self._process = None
                    return "its process went on to another task"
                case control.Idle():
                    process.kill()
        return self._conclude(await process.wait(), cause)

    def _conclude(self, code: int, cause: str | None) -> str:
        self._begin()
        if code == -signal.SIGKILL and self._shop.lease.has_lapsed_since(self._account.opened_at):
            cause = "its worker lost contact with the scheduler"
            self._write([event(f"The task was killed: {cause}.", "error")])
        ending = self._kill_cause or cause or f"its process {describe_exit(code)}"
        if self._finished or self._kill_cause or cause:
            return ending
        if self.is_task or code != 0:
            # Even with code 0, as in Airflow: nothing says that the task's work was done.
            hint = " It may have run out of memory." if code == -signal.SIGKILL else ""
            said = f"The process {describe_exit(code)} without a result.{hint}"
            self._write([event(said, "error")])
        return ending

    def _serve(self, body: Body, asker: str | None) -> Awaitable[Body | None] | None:
        kind = body.get("type")
        if kind in control.UNANSWERED:
            self._link.post(Request(self.id, body), lazy=True)
            return None
        if kind in HITL_REQUESTS:
            raise Invalid(HUMAN_IN_THE_LOOP)
        if kind in control.ENDINGS and (self._kill_cause or self._finished):
            # A task that is being killed may still report success, once `on_kill` has cut it short.
            return asyncio.sleep(0, {"type": "OKResponse", "ok": False})
        if kind in control.ENDINGS:
            return self._finish(outcome_of(body), body)
        return self._link.call(Request(self.id, body))

    def _finish(self, outcome: Outcome, body: Body) -> Awaitable[None]:
        assert self._process and self._sink
        # Whoever hears of the end may read the log at once.
        self._process.output.drain()
        self._begin()
        if isinstance(outcome, Failed):
            cause = self._process.output.masker.text(outcome.cause)
            outcome = Failed(outcome.retry, outcome.retry_delay_s, cause)
        ran_hooks = body["type"] != "AwaitInputTask"
        if not ran_hooks:
            self._write([event(HUMAN_IN_THE_LOOP, "error")])
        self._sink.flush()
        finish = Finish(self.id, outcome, body.get("rendered_map_index"), ran_hooks)
        reply = self._link.call(finish)
        self._finished = True
        if self._turn:
            self._turn.end()
        return reply

    def _open_log(self) -> None:
        order, logs = self._order, self._shop.logs
        of_run = isinstance(order, RunCallback) and order.of_run
        self._sink = (
            logs.open_for_run(order.key) if of_run else logs.open(order.key, order.try_number)
        )

    def _begin(self, at: float | None = None, **more: str) -> None:
        """Write the start-up line, if it is still due, and then the output that waited for it."""
        if self._held is None or not self._sink:
            return
        events, self._held = self._held, None
        if self._hold_timer:
            self._hold_timer.cancel()
        if isinstance(self._order, Start):
            if self._user:
                more = {"user_switch": "after", "run_as_user": self._user}
            startup = self._account.close(at or time.monotonic())
            self._link.post(Started(self.id, startup), lazy=True)
            line = self._account.line(startup, **more)
            if events and not self._user:
                # Readers that sort by time must find it first too.
                line["timestamp"] = min(line["timestamp"], str(events[0]["timestamp"]))
            events.insert(0, line)
        self._sink.write(events)

    def _write(self, events: list[Event]) -> None:
        if self._held is not None:
            self._held += events
            if len(self._held) > MAX_HELD_EVENTS:
                self._begin()
        elif self._sink:
            self._sink.write(events)

    def _tidy(self) -> None:
        for timer in (self._hold_timer, self._kill_timer):
            if timer:
                timer.cancel()
        if self._turn:
            self._turn.end()
        if self._process:
            self._process.kill()
        if self._need and self._need.host:
            self._shop.hosts.release(self._need.host)
        self._turn = self._process = self._need = None

    def _queued_s(self) -> float:
        order = self._order
        if not isinstance(order, Start):
            return 0
        skew = self._link.skew if self._shop.is_remote else timedelta()
        return max((max(order.sent_at, clock.now() - skew) - order.ready_at).total_seconds(), 0)
