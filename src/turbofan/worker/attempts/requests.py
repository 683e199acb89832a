"""Answers an attempt's process: here if it concerns the worker, and else through the scheduler."""

import asyncio
from collections.abc import Awaitable

import msgspec

from turbofan.core.outcomes import Failed, Outcome
from turbofan.core.reasons import Ref
from turbofan.errors import TurbofanError, Unavailable
from turbofan.protocol import control
from turbofan.protocol.callbacks import CallbackFailed, Failure
from turbofan.protocol.work import Finish, InstanceKey, Request
from turbofan.worker.attempts.limits import TimeLimits
from turbofan.worker.attempts.shared import SharedParts
from turbofan.worker.attempts.supply import ProcessSupply
from turbofan.worker.logs.try_log import TryLog
from turbofan.worker.process.outcomes import outcome_of
from turbofan.worker.process.sdk_server import Body

MAX_CALLBACK_FAILURES = 20
MAX_ERROR_CHARS = 2000


class AttemptRequests:
    def __init__(
        self,
        shared: SharedParts,
        id: str,
        key: InstanceKey,
        supply: ProcessSupply,
        limits: TimeLimits,
        log: TryLog,
    ) -> None:
        self._shared = shared
        self._link = shared.link
        self._id = id
        self._key = key
        self._supply = supply
        self._limits = limits
        self._log = log
        self._prompting: asyncio.Task[str] | None = None
        self._failures = 0
        self.is_stopped = False
        """The attempt is being killed, so its outcome is refused."""
        self.has_finished = False
        """Its outcome is on its way to the scheduler, or has been accepted."""

    def serve(self, body: Body, asker: str | None) -> Awaitable[Body | None] | None:
        kind, process = body.get("type"), self._supply.process
        if (label := body.get("rendered_map_index")) and process:
            body["rendered_map_index"] = process.output.masker.value(label)
        if kind in control.UNANSWERED:
            self._link.post(Request(self._id, body), lazy=True)
            return None
        if kind == "SetTimeLimit":
            self._limits.limit_task(body["seconds"], body["cause"])
            return None
        if kind == "Prompt":
            return self._prompt(body["text"])
        if kind == "LeavePrompt":
            self.leave_prompt()
            return None
        if kind == "CallbackFailed" and process:
            output = process.output
            output.drain()
            name, error = (output.masker.text(body[field]) for field in ("name", "error"))
            self.report_failure(Failure(body["kind"], name, error, self._log.tail()))
            return None
        if kind == "CreateHITLDetailPayload" and process:
            masker = process.output.masker
            body |= {name: masker.value(body.get(name)) for name in ("subject", "body")}
        if kind in control.ENDINGS and (self.is_stopped or self.has_finished):
            # A task that is being killed may still report success, once `on_kill` has cut it short.
            return asyncio.sleep(0, {"type": "OKResponse", "ok": False})
        if kind in control.ENDINGS:
            return self._finish(outcome_of(body), body)
        return self._link.call(Request(self._id, body))

    async def _prompt(self, text: str) -> Body:
        """See `bridge.patches.debugger`. No time limit ends a task that somebody looks at."""
        terminal, process = self._shared.terminal, self._supply.process
        if terminal and process and not self.is_stopped:
            process.output.drain()
            self._log.begin()
            self._log.flush()
            self._limits.cancel()
            key = self._key
            title = f"Debugging {Ref(key.dag_id, key.run_id, key.task_id, key.map_index)}"
            self._prompting = asyncio.create_task(terminal.prompt(self._id, title, text))
            if line := await self._prompting:
                return {"line": line}
            self.leave_prompt()
        raise Unavailable("There is no terminal.")

    def leave_prompt(self) -> None:
        if self._prompting and self._shared.terminal:
            self._prompting.cancel()
            self._shared.terminal.take_back(self._id)

    def _finish(self, outcome: Outcome, body: Body) -> Awaitable[None]:
        assert self._supply.process
        process = self._supply.process
        self.has_finished = True
        self._shared.load.remove(self._id)
        if isinstance(outcome, Failed):
            cause = process.output.masker.text(outcome.cause)
            outcome = Failed(outcome.retry, outcome.retry_delay_s, cause)
        # Whoever hears of the end may read the log at once.
        process.drain()
        self._log.flush()
        self._supply.end_permit()
        label, result = body.get("rendered_map_index"), body.get(control.RESULT_FIELD)
        return self._report(Finish(self._id, outcome, label, result=result))

    async def _report(self, finish: Finish) -> None:
        try:
            await self._link.call(finish)
        except TurbofanError:
            self.has_finished = False
            raise
        if self._supply.process:
            self._limits.limit_hooks(self._shared.overtime_s, "[core] task_success_overtime")

    def report_failure(self, failure: Failure) -> None:
        self._failures += 1
        if self._failures <= MAX_CALLBACK_FAILURES:
            error = failure.error[:MAX_ERROR_CHARS].replace("\0", "\\0")
            short = msgspec.structs.replace(failure, error=error)
            self._link.post(CallbackFailed(self._id, self._failures, short))
