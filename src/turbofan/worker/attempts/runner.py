"""One attempt on a worker, from the order to the death of its last process."""

import asyncio
import logging
import signal
from datetime import timedelta

import msgspec

from turbofan import clock
from turbofan.errors import TurbofanError
from turbofan.procs.identity import ProcessId
from turbofan.protocol import control
from turbofan.protocol.callbacks import cut_short
from turbofan.protocol.work import Claim, Grant, RunCallback, Start, Started
from turbofan.worker.attempts.limits import TimeLimits
from turbofan.worker.attempts.requests import AttemptRequests
from turbofan.worker.attempts.shared import SharedParts
from turbofan.worker.attempts.supply import ProcessSupply
from turbofan.worker.logs import spans
from turbofan.worker.logs.account import Account
from turbofan.worker.logs.try_log import TryLog
from turbofan.worker.parses.host import Host
from turbofan.worker.process.process import Process, describe_exit, to_own_log
from turbofan.worker.process.sdk_server import refuse

log = logging.getLogger(__name__)

PROCESS_ATTEMPTS = 3


class AttemptRunner:
    """A task's attempt, or a callback, which is claimed and run in the same way."""

    def __init__(self, shared: SharedParts, order: Start | RunCallback) -> None:
        self._shared = shared
        self._link = shared.link
        self._order = order
        self.id = id = order.attempt if isinstance(order, Start) else order.callback
        self.is_task = isinstance(order, Start)
        self._account = Account(order.source, order.key.dag_id, self._queued_s())
        self._log = TryLog(
            self._account if self.is_task else None,
            lambda startup, again: shared.link.post(Started(id, startup, again), lazy=True),
        )
        self._supply = ProcessSupply(shared, id, order, self._account, self._log)
        self._limits = TimeLimits(self.kill, shared.kill_grace_s)
        self._requests = AttemptRequests(
            shared, id, order.key, self._supply, self._limits, self._log
        )
        self._job: control.Job | None = None
        self._preparing: asyncio.Task[None] | None = None
        self._kill_cause: str | None = None
        self._has_ended_well = False
        self.is_claimed = False
        """Set when the claim is sent, since the scheduler may grant it from then on."""

    @property
    def is_returned(self) -> bool:
        return not self.is_task and self._kill_cause is not None and self._job is None

    def kill(self, cause: str) -> None:
        if self._kill_cause:
            return
        self._kill_cause, self._requests.is_stopped = cause, True
        if self._job and (process := self._supply.process):
            process.output.drain()
            self._log.say(f"Stopping the task: {cause}", "warning")
            self._log.begin()
            process.signal(signal.SIGTERM)
            self._limits.later(self._shared.kill_grace_s, process.kill)
        elif self._preparing:
            self._preparing.cancel()

    async def run(self) -> str:
        """Returns how the attempt ended, once none of its processes is left."""
        try:
            with self._shared.bundles.in_use(self._order.source):
                cause = await self._run()
        except Exception as error:
            log.exception("The worker failed to supervise %s", self._order.key)
            if self._job and (process := self._supply.process):
                process.kill()
                await process.wait()
            cause = f"its worker failed: {error!r}"
        finally:
            self._tidy()
            await self._log.close()
        had_callbacks_to_run = self._requests.has_finished if self.is_task else self.is_claimed
        if had_callbacks_to_run and not (self._has_ended_well or self.is_returned):
            self._requests.report_failure(cut_short(cause, self._log.tail()))
        return cause

    async def _run(self) -> str:
        if self._kill_cause:
            return self._kill_cause
        for attempts_left in reversed(range(PROCESS_ATTEMPTS)):
            self._job = None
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
            assert self._supply.process
            process = self._supply.process
            # A killed process looks alive for a moment, and may have been sent the job in it.
            has_run_nothing = attempts_left and await process.ends_without_reading()
            if self._kill_cause or not has_run_nothing:
                break
        return await self._supervise(process)

    async def _prepare_and_start(self) -> None:
        """Raises the cause if the attempt ends with no process having got its job."""
        for attempts_left in reversed(range(PROCESS_ATTEMPTS)):
            self._tidy()
            try:
                process = await self._supply.get()
                if not process.is_alive and attempts_left:
                    continue
            except TurbofanError as error:
                # Claimed, so that it counts as a failed try instead of being queued for ever.
                await self._claim(None)
                self._open_log()
                self._log.begin()
                self._log.say(str(error))
                raise
            grant = await self._claim(ProcessId.of(process.pid) if process.pid else None)
            await self._supply.wait_for_a_core()
            # A process that died while it waited has run nothing, so another can take its place.
            if process.is_alive:
                break
        self._hand_over(process, grant)

    def _hand_over(self, process: Process, grant: Grant) -> None:
        if process.is_alive:
            self._account.failed_phase = None
        self._shared.watchdog.cover()
        process.output.sink = self._log.write
        process.requests.handler, process.on_progress = self._requests.serve, self._log.note
        self._job = self._make_job(grant)
        process.send(self._job)
        if self._job.reuse:
            self._shared.load.add(self.id, process.pid)
        self._open_log()
        self._log.hold()
        if not self.is_task:
            setting = "[dag_processor] dag_file_processor_timeout"
            self._limits.limit_hooks(self._shared.callback_timeout_s, setting)
        self._supply.note_start()

    async def _claim(self, process: ProcessId | None) -> Grant:
        self.is_claimed = True
        return await self._link.call(Claim(self.id, process))

    def _make_job(self, grant: Grant) -> control.Job:
        order = self._order
        if isinstance(order, Start):
            return control.Job(order.key, grant, reuse=order.reuse_process)
        hooks = control.Hooks(order.of_run, order.state, order.cause, order.is_mark, order.facts)
        return control.Job(order.key, grant, hooks=hooks)

    async def _supervise(self, process: Process) -> str:
        host, cause = self._supply.host, None
        while message := await process.receive():
            match message:
                case control.TaskImported():
                    self._supply.learn(message)
                case control.Unable():
                    cause = process.output.masker.text(message.cause)
                    if not self._log.has_begun:
                        self._account.failed_phase = message.phase
                    self._log.begin()
                    self._log.say(cause)
                case control.SwitchingUser(user):
                    cause = await self._switch_user(process, host, user)
                case control.Idle() if not self._kill_cause:
                    process.output.drain(whole=True)
                    process.output.sink, process.requests.handler = to_own_log, refuse
                    host.take_back(process)
                    self._supply.process, self._has_ended_well = None, True
                    return "its process went on to another task"
                case control.Idle():
                    process.kill()
        return self._conclude(await process.wait(), cause)

    async def _switch_user(self, process: Process, host: Host, user: str) -> str | None:
        """See a new interpreter under sudo through its parse. Returns the cause if that fails."""
        assert self._job
        account = self._account
        self._log.switch_user(user)
        account.failed_phase, account.cold_reason = "spawn", f"the file is parsed again as {user}"
        if await process.receive() == control.Switched():
            process.send(msgspec.structs.replace(host.order, describe=False))
            process.send(self._job)
        if not isinstance(parsing := await process.receive(), control.Parsing):
            cause = (
                f"it could not be started as {user!r}; check that sudo needs no password for this"
            )
        else:
            report = await process.receive()
            account.add_parse(spans.since(control.spans_of(parsing, report), parsing.at))
            if isinstance(report, control.Parsed):
                account.failed_phase = None
                self._log.hold()
                return None
            account.failed_phase = "parse"
            cause = f"parsing its file as {user!r} timed out or ended the process"
        process.kill()
        self._log.say(f"The task did not run: {cause}.")
        return cause

    def _conclude(self, code: int, cause: str | None) -> str:
        self._log.begin()
        if code == -signal.SIGKILL and self._shared.watchdog.has_lapsed_since(
            self._account.opened_at
        ):
            cause = "its worker lost contact with the scheduler"
            self._log.say(f"The task was killed: {cause}.")
        self._has_ended_well = code == 0 and not (self._kill_cause or cause)
        ending = self._kill_cause or cause or f"its process {describe_exit(code)}"
        if self._requests.has_finished or self._kill_cause or cause:
            return ending
        if self.is_task or code != 0:
            # Even with code 0, as in Airflow: nothing says that the task's work was done.
            hint = " It may have run out of memory." if code == -signal.SIGKILL else ""
            self._log.say(f"The process {describe_exit(code)} without a result.{hint}")
        return ending

    def _open_log(self) -> None:
        if self._log.is_open:
            return
        order, logs = self._order, self._shared.logs
        of_run = isinstance(order, RunCallback) and order.of_run
        self._log.open(
            logs.open_for_run(order.key) if of_run else logs.open(order.key, order.try_number)
        )

    def _tidy(self) -> None:
        self._shared.load.remove(self.id)
        self._requests.leave_prompt()
        self._limits.cancel()
        self._supply.release()

    def _queued_s(self) -> float:
        order = self._order
        if not isinstance(order, Start):
            return 0
        skew = self._link.skew if self._shared.is_remote else timedelta()
        return max((max(order.sent_at, clock.now() - skew) - order.ready_at).total_seconds(), 0)
