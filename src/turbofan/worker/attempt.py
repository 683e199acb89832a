"""One attempt on a worker, from the order to the death of its last process."""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta

import msgspec

from turbofan import clock
from turbofan.core.outcomes import Failed, Outcome
from turbofan.core.reasons import Ref
from turbofan.errors import Invalid, TurbofanError, Unavailable
from turbofan.procs.identity import ProcessId
from turbofan.protocol import control
from turbofan.protocol.callbacks import CallbackFailed, Failure, cut_short
from turbofan.protocol.link import Link
from turbofan.protocol.work import (
    CheckGraph,
    Claim,
    Finish,
    Grant,
    Request,
    RunCallback,
    Start,
    Started,
)
from turbofan.worker.bundles.bundles import Bundles
from turbofan.worker.logs import spans
from turbofan.worker.logs.account import Account
from turbofan.worker.logs.sink import Logs
from turbofan.worker.logs.try_log import TryLog
from turbofan.worker.parses.host import Host
from turbofan.worker.parses.hosts import Hosts, Need
from turbofan.worker.process.load import Load
from turbofan.worker.process.outcomes import outcome_of
from turbofan.worker.process.process import Process, describe_exit, to_own_log
from turbofan.worker.process.sdk_server import Body, refuse
from turbofan.worker.process.start_gate import Permit
from turbofan.worker.terminal import Terminal
from turbofan.worker.watchdog import Watchdog

log = logging.getLogger(__name__)

PROCESS_ATTEMPTS = 3
MAX_CALLBACK_FAILURES = 20
MAX_ERROR_CHARS = 2000


@dataclass(frozen=True, slots=True)
class SharedParts:
    """What all the attempts of a worker share."""

    link: Link
    hosts: Hosts
    bundles: Bundles
    logs: Logs
    is_remote: bool
    kill_grace_s: float
    overtime_s: float
    """How long a task may go on after reporting its end."""
    callback_timeout_s: float
    watchdog: Watchdog
    terminal: Terminal | None
    load: Load


class AttemptRunner:
    """A task's attempt, or a callback, which is claimed and run in the same way."""

    def __init__(self, shared: SharedParts, order: Start | RunCallback) -> None:
        self._shared = shared
        self._link = shared.link
        self._order = order
        self.id = id = order.attempt if isinstance(order, Start) else order.callback
        self.is_task = isinstance(order, Start)
        self._account = Account(order.source, order.key.dag_id, self._queued_s())
        self._need: Need | None = None
        self._process: Process | None = None
        self._permit: Permit | None = None
        self._log = TryLog(
            self._account if self.is_task else None,
            lambda startup, again: shared.link.post(Started(id, startup, again), lazy=True),
        )
        self._job: control.Job | None = None
        self._time_limit: asyncio.TimerHandle | None = None
        self._preparing: asyncio.Task[None] | None = None
        self._prompting: asyncio.Task[str] | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._kill_cause: str | None = None
        self._finished = False
        self._has_ended_well = False
        self._failures = 0
        self.is_claimed = False
        """Set when the claim is sent, since the scheduler may grant it from then on."""

    @property
    def is_returned(self) -> bool:
        return not self.is_task and self._kill_cause is not None and self._job is None

    def kill(self, cause: str) -> None:
        if self._kill_cause:
            return
        self._kill_cause = cause
        if self._job and self._process:
            self._process.output.drain()
            self._log.say(f"Stopping the task: {cause}", "warning")
            self._log.begin()
            self._process.signal(signal.SIGTERM)
            self._later(self._shared.kill_grace_s, self._process.kill)
        elif self._preparing:
            self._preparing.cancel()

    async def run(self) -> str:
        """Returns how the attempt ended, once none of its processes is left."""
        try:
            with self._shared.bundles.in_use(self._order.source):
                cause = await self._run()
        except Exception as error:
            log.exception("The worker failed to supervise %s", self._order.key)
            if self._job and self._process:
                self._process.kill()
                await self._process.wait()
            cause = f"its worker failed: {error!r}"
        finally:
            self._tidy()
            await self._log.close()
        had_callbacks_to_run = self._finished if self.is_task else self.is_claimed
        if had_callbacks_to_run and not (self._has_ended_well or self.is_returned):
            self._report_failure(cut_short(cause, self._log.tail()))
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
            assert self._process
            process = self._process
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
                process = await self._get_process()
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
            await self._wait_for_a_core()
            # A process that died while it waited has run nothing, so another can take its place.
            if process.is_alive:
                break
        self._hand_over(process, grant)

    async def _wait_for_a_core(self) -> None:
        """For a process that needed no fork, or whose permit ran out before the claim was granted.

        This follows the claim, so that the claims of reused processes still share their commits.
        """
        assert self._need and self._need.host
        if not self._permit or self._permit.has_ended:
            self._permit = await self._need.host.gate.permit(self._order.key.dag_id)

    async def _get_process(self) -> Process:
        order, account = self._order, self._account
        account.failed_phase, account.cold_reason = "bundle", "the bundle was not ready"
        began = time.monotonic()
        try:
            root = await self._shared.bundles.prepare(order.source)
        finally:
            account.bundle_s += time.monotonic() - began

        account.failed_phase, account.cold_reason = "spawn", "no process could be started"
        sent_at = order.sent_at if isinstance(order, Start) else order.fresh_after
        reuse = isinstance(order, Start) and order.reuse_process
        self._need = need = Need(order.source, root, order.key, order.fresh_after, sent_at, reuse)
        need.is_task, began = self.is_task, time.monotonic()
        host = await self._shared.hosts.acquire(need)
        assert host.parse
        account.cold_reason = need.cold_reason
        account.add_parse(need.waited_for_seed)
        if need.parsed_ahead:
            account.add_earlier_parse(host.parse.spans)
        elif need.cold_reason:
            account.add_parse(spans.since(host.parse.spans, began))
        self._log.write(host.said)
        host.said = []
        if host.parse.failure:
            account.failed_phase = "parse"
            raise Invalid(host.parse.failure)

        is_last = isinstance(order, Start) and order.is_last
        self._process, self._permit = await host.take(order.key.dag_id, reuse, is_last)
        try:
            await self._process.born()
        except Unavailable as error:
            self._log.say(str(error), "warning")
        if isinstance(order, Start) and order.checks_graph and self._process.is_alive:
            await self._check_graph(host, self._process, order.digest)
        return self._process

    async def _check_graph(self, host: Host, process: Process, digest: str | None) -> None:
        process.output.sink = self._log.write
        file = await host.describe(self._order.key.dag_id, process)
        if file and file.dags:
            is_same = host.digest_of(file) == digest
            self._link.post(CheckGraph(self.id, None if is_same else file), lazy=True)
        elif file and file.problems:
            self._account.failed_phase = "parse"
            raise Invalid(file.problems[0].message)

    def _hand_over(self, process: Process, grant: Grant) -> None:
        if process.is_alive:
            self._account.failed_phase = None
        self._shared.watchdog.cover()
        process.output.sink = self._log.write
        process.requests.handler, process.on_progress = self._serve, self._log.note
        self._job = self._make_job(grant)
        process.send(self._job)
        if self._job.reuse:
            self._shared.load.add(self.id, process.pid)
        self._open_log()
        self._log.hold()
        if not self.is_task:
            setting = "[dag_processor] dag_file_processor_timeout"
            self._limit_hooks(self._shared.callback_timeout_s, setting)
        if self._permit and self._need and self._need.host:
            self._permit.follow(process.pid)
            self._need.host.fork_ahead()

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
        assert self._need and self._need.host
        host, cause = self._need.host, None
        while message := await process.receive():
            match message:
                case control.TaskImported():
                    if why := self._shared.hosts.learn(self._need, message):
                        text = f"This task's imports cannot be made ahead of it: {why}."
                        self._log.say(text, "info")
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
                    self._process, self._has_ended_well = None, True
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
        if self._finished or self._kill_cause or cause:
            return ending
        if self.is_task or code != 0:
            # Even with code 0, as in Airflow: nothing says that the task's work was done.
            hint = " It may have run out of memory." if code == -signal.SIGKILL else ""
            self._log.say(f"The process {describe_exit(code)} without a result.{hint}")
        return ending

    def _serve(self, body: Body, asker: str | None) -> Awaitable[Body | None] | None:
        kind = body.get("type")
        if (label := body.get("rendered_map_index")) and self._process:
            body["rendered_map_index"] = self._process.output.masker.value(label)
        if kind in control.UNANSWERED:
            self._link.post(Request(self.id, body), lazy=True)
            return None
        if kind == "SetTimeLimit":
            self._set_time_limit(body["seconds"], body["cause"])
            return None
        if kind == "Prompt":
            return self._prompt(body["text"])
        if kind == "LeavePrompt":
            self._leave_prompt()
            return None
        if kind == "CallbackFailed" and self._process:
            output = self._process.output
            output.drain()
            name, error = (output.masker.text(body[field]) for field in ("name", "error"))
            self._report_failure(Failure(body["kind"], name, error, self._log.tail()))
            return None
        if kind == "CreateHITLDetailPayload" and self._process:
            masker = self._process.output.masker
            body |= {name: masker.value(body.get(name)) for name in ("subject", "body")}
        if kind in control.ENDINGS and (self._kill_cause or self._finished):
            # A task that is being killed may still report success, once `on_kill` has cut it short.
            return asyncio.sleep(0, {"type": "OKResponse", "ok": False})
        if kind in control.ENDINGS:
            return self._finish(outcome_of(body), body)
        return self._link.call(Request(self.id, body))

    async def _prompt(self, text: str) -> Body:
        """See `bridge.patches.debugger`. No time limit ends a task that somebody looks at."""
        if (terminal := self._shared.terminal) and self._process and not self._kill_cause:
            self._process.output.drain()
            self._log.begin()
            self._log.flush()
            for timer in self._timers:
                timer.cancel()
            key = self._order.key
            title = f"Debugging {Ref(key.dag_id, key.run_id, key.task_id, key.map_index)}"
            self._prompting = asyncio.create_task(terminal.prompt(self.id, title, text))
            if line := await self._prompting:
                return {"line": line}
            self._leave_prompt()
        raise Unavailable("There is no terminal.")

    def _leave_prompt(self) -> None:
        if self._prompting and self._shared.terminal:
            self._prompting.cancel()
            self._shared.terminal.take_back(self.id)

    def _finish(self, outcome: Outcome, body: Body) -> Awaitable[None]:
        assert self._process
        self._finished = True
        self._shared.load.remove(self.id)
        if isinstance(outcome, Failed):
            cause = self._process.output.masker.text(outcome.cause)
            outcome = Failed(outcome.retry, outcome.retry_delay_s, cause)
        # Whoever hears of the end may read the log at once.
        self._process.drain()
        self._log.flush()
        if self._permit:
            self._permit.end()
        label, result = body.get("rendered_map_index"), body.get(control.RESULT_FIELD)
        return self._report(Finish(self.id, outcome, label, result=result))

    async def _report(self, finish: Finish) -> None:
        try:
            await self._link.call(finish)
        except TurbofanError:
            self._finished = False
            raise
        if self._process:
            self._limit_hooks(self._shared.overtime_s, "[core] task_success_overtime")

    def _report_failure(self, failure: Failure) -> None:
        self._failures += 1
        if self._failures <= MAX_CALLBACK_FAILURES:
            error = failure.error[:MAX_ERROR_CHARS].replace("\0", "\\0")
            short = msgspec.structs.replace(failure, error=error)
            self._link.post(CallbackFailed(self.id, self._failures, short))

    def _open_log(self) -> None:
        if self._log.is_open:
            return
        order, logs = self._order, self._shared.logs
        of_run = isinstance(order, RunCallback) and order.of_run
        self._log.open(
            logs.open_for_run(order.key) if of_run else logs.open(order.key, order.try_number)
        )

    def _set_time_limit(self, seconds: float | None, cause: str) -> None:
        """See `bridge.patches.timeouts`. The task first gets the grace to end by itself."""
        if self._time_limit:
            self._time_limit.cancel()
            self._timers.remove(self._time_limit)
            self._time_limit = None
        if seconds is not None:
            delay_s = seconds + self._shared.kill_grace_s
            self._time_limit = self._later(delay_s, lambda: self.kill(cause))

    def _limit_hooks(self, limit_s: float, setting: str) -> None:
        cause = f"its callbacks and listeners took over {limit_s:g} s ({setting})"
        self._later(limit_s, lambda: self.kill(cause))

    def _later(self, delay_s: float, action: Callable[[], None]) -> asyncio.TimerHandle:
        self._timers.append(asyncio.get_running_loop().call_later(delay_s, action))
        return self._timers[-1]

    def _tidy(self) -> None:
        self._shared.load.remove(self.id)
        self._leave_prompt()
        while self._timers:
            self._timers.pop().cancel()
        if self._permit:
            self._permit.end()
        if self._process:
            self._process.kill()
        if self._need and self._need.host:
            self._shared.hosts.release(self._need.host)
        self._permit = self._process = self._need = self._time_limit = None

    def _queued_s(self) -> float:
        order = self._order
        if not isinstance(order, Start):
            return 0
        skew = self._link.skew if self._shared.is_remote else timedelta()
        return max((max(order.sent_at, clock.now() - skew) - order.ready_at).total_seconds(), 0)
