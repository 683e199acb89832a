"""The life of one trigger: built, run to its first event or a watcher's last, and cleaned up."""

import asyncio
import contextvars
import importlib
import traceback
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, cast

import greenback
import msgspec
import structlog
from airflow.sdk import DAG, Asset, BaseOperator
from airflow.sdk.configuration import conf
from airflow.sdk.execution_time.context import AssetStateStoreAccessors
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from airflow.sdk.execution_time.xcom import XCom
from airflow.triggers.base import BaseTaskEndEvent, BaseTrigger, TriggerEvent

from turbofan.bridge import sdk
from turbofan.bridge.process.comms import ATTEMPT, COMMS
from turbofan.bridge.process.masks import masker
from turbofan.bridge.sdk import TaskInstance, TIRunContext, import_string
from turbofan.bridge.triggers.loop import CURRENT
from turbofan.bridge.values.classes import without_classes
from turbofan.bridge.values.decoding import decode
from turbofan.bridge.values.encoding import encode
from turbofan.core.outcomes import Crashed, EndedTask, Fired, TriggerOutcome
from turbofan.fair_semaphore import FairSemaphore
from turbofan.protocol import triggers as wire
from turbofan.protocol.secrets import SECRETS_FIELD, carry

log = structlog.get_logger("trigger")

REPORT_AFTER_S = 0.25
"""How long an outcome waits for the trigger's clean-up, which then goes on behind it."""
LAST_LINES_S = 1
"""How long the code after a trigger's `yield` may take."""
PACE_COUNT, PACE_S = 5, 0.005
"""So many triggers start or fire in this time. Thousands at once would fill this loop, the
worker's and the scheduler's inbox, and every other DAG would wait behind them there."""

_classes: dict[str, asyncio.Future[type[BaseTrigger]]] = {}
_pace = FairSemaphore(PACE_COUNT)


class RunningTrigger:
    def __init__(
        self,
        run: wire.BeginTrigger,
        send: Callable[[wire.TriggerMessage], None],
        on_loaded: Callable[[], None],
    ) -> None:
        self._number = run.number
        self._order = run.order
        self._send = send
        self._on_loaded = on_loaded
        self._outcome: TriggerOutcome | None = None
        self._is_reported = False
        self._is_killed = False
        context = contextvars.copy_context()
        context.run(self._identify)
        self.task = asyncio.create_task(self._live(), context=context)

    def cancel(self, kill: bool) -> None:
        self._is_reported = True
        if self._outcome is None:
            self._is_killed = kill
            self.task.cancel()

    def _identify(self) -> None:
        ATTEMPT.set(self._order.trigger)
        CURRENT.set(self._number)
        structlog.contextvars.bind_contextvars(**{wire.LOG_FIELD: self._number})

    async def _live(self) -> None:
        trigger = None
        try:
            await self._keep_pace()
            await greenback.ensure_portal()
            trigger = await self._build()
            log.info("Trigger starting", classpath=self._order.spec.classpath)
            await self._listen(trigger.run())
        # Not even SystemExit may leave this task: it would end the loop and every trigger.
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and self._is_reported:
                log.info("Trigger cancelled")
            else:
                log.exception("Trigger failed")
                lines = traceback.format_exception(error)
                self._settle(Crashed([line.encode(errors="replace").decode() for line in lines]))
        if trigger is not None:
            if self._is_killed:
                timeout_s = conf.getint("triggerer", "on_kill_timeout", fallback=30)
                await self._hook(trigger.on_kill, timeout_s)
            await self._hook(trigger.cleanup, None)
        self._report()

    async def _keep_pace(self) -> None:
        await _pace.acquire(self._order.key.dag_id)
        asyncio.get_running_loop().call_later(PACE_S, _pace.release)

    async def _build(self) -> BaseTrigger:
        spec, grant = self._order.spec, self._order.grant
        COMMS.mask(grant.context.get(SECRETS_FIELD, ()))
        trigger_class = await _load(spec.classpath)
        trigger = trigger_class(**cast(dict[str, Any], decode(spec.kwargs or {})))
        self._on_loaded()
        trigger.trigger_id = self._number
        if watched := self._order.watched:
            inlets = [Asset(name=asset.name, uri=asset.uri) for asset in watched]
            cast(Any, trigger).asset_state_store = AssetStateStoreAccessors(inlets=inlets)
            return trigger
        from_server = TIRunContext.model_validate(grant.context)
        ti = RuntimeTaskInstance.model_construct(
            **TaskInstance.model_validate(grant.ti).model_dump(),
            **{sdk.RUN_CONTEXT_ARGUMENT: from_server},
            max_tries=from_server.max_tries,
            start_date=grant.start_date,
        )
        trigger.task_instance = ti  # type: ignore[assignment]
        if fields := tuple(name for name in spec.template_fields if hasattr(trigger, name)):
            trigger.template_fields = fields
            await asyncio.to_thread(self._render, trigger, ti)
        return trigger

    def _render(self, trigger: BaseTrigger, ti: RuntimeTaskInstance) -> None:
        # As in Airflow, the DAG file is not parsed for this, so these two only stand in.
        dag = DAG(ti.dag_id, params=self._order.params)
        ti.task = BaseOperator(task_id=ti.task_id, dag=dag)
        trigger.template_ext = ()
        trigger.render_template_fields(ti.get_template_context())

    async def _listen(self, events: AsyncIterator[TriggerEvent]) -> None:
        try:
            if self._order.watched:
                await self._watch(events)
                return
            event = await anext(events, None)
            if not isinstance(event, TriggerEvent):
                did = "ended without yielding" if event is None else f"yielded {event!r}, not"
                raise RuntimeError(f"{self._order.spec.classpath} {did} a TriggerEvent.")
            await self._keep_pace()
            log.info("Trigger fired event", result=repr(event))
            self._settle(await self._outcome_of(event))
            with suppress(TimeoutError):
                async with asyncio.timeout(LAST_LINES_S):
                    await anext(events, None)
        finally:
            if close := getattr(events, "aclose", None):
                await close()

    async def _watch(self, events: AsyncIterator[TriggerEvent]) -> None:
        """The trigger goes on only once its event is committed, so it may acknowledge it then."""
        async for event in events:
            if not isinstance(event, TriggerEvent):
                raise RuntimeError(
                    f"{self._order.spec.classpath} yielded {event!r}, not a TriggerEvent."
                )
            payload = msgspec.json.decode(msgspec.json.encode(event.payload))
            if secrets := masker().known_in(payload):
                await COMMS.asend(carry(secrets) | {"outlives_run": True})
            fields = {"trigger": self._order.trigger, "id": uuid.uuid4().hex, "payload": payload}
            await asyncio.shield(COMMS.asend({"type": "WatcherEvent", **fields}))
        self._settle(Fired(None))

    async def _outcome_of(self, event: TriggerEvent) -> TriggerOutcome:
        if not isinstance(event, BaseTaskEndEvent):
            if secrets := masker().known_in(event.payload):
                await COMMS.asend(carry(secrets))
            return Fired(encode(without_classes(event.payload)))
        key = self._order.key
        for name, value in (event.xcoms or {}).items():
            await asyncio.to_thread(
                XCom.set,
                name,
                value,
                dag_id=key.dag_id,
                task_id=key.task_id,
                run_id=key.run_id,
                map_index=key.map_index,
            )
        return EndedTask(cast(Any, event.task_instance_state.value))

    async def _hook(self, hook: Callable[[], Any], timeout_s: float | None) -> None:
        try:
            async with asyncio.timeout(timeout_s):
                await hook()
        except BaseException:
            log.exception("The trigger's %s failed", hook.__name__)

    def _settle(self, outcome: TriggerOutcome) -> None:
        if self._outcome is None:
            self._outcome = outcome
            asyncio.get_running_loop().call_later(REPORT_AFTER_S, self._report)

    def _report(self) -> None:
        if self._outcome is not None and not self._is_reported:
            self._is_reported = True
            self._send(wire.Ended(self._number, self._outcome))


async def _load(classpath: str) -> type[BaseTrigger]:
    """On a thread, since a provider can take seconds to import."""
    if classpath.startswith("unusual_prefix_"):
        raise ImportError(
            f"Trigger {classpath.rpartition('.')[2]} is defined in a DAG file, which cannot be "
            "imported. Move the class to a module beside it."
        )
    if classpath not in _classes:
        importlib.invalidate_caches()  # Not on the thread: two calls at once can fail.
        _classes[classpath] = asyncio.ensure_future(asyncio.to_thread(_import, classpath))
    try:
        return await asyncio.shield(_classes[classpath])
    except Exception:
        _classes.pop(classpath, None)
        raise


def _import(classpath: str) -> Any:
    try:
        return import_string(classpath)
    except SystemExit as error:
        raise ImportError(f"The module of {classpath} exited while it was imported.") from error
