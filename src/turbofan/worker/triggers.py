"""Runs the triggers of deferred tasks and of asset watchers.

Triggers from installed packages share one process and its event loop. Triggers that need a bundle's
own modules get one process for each bundle folder, because two bundles or commits can have
different modules of the same name.
"""

import asyncio
import itertools
import logging
import os
import re
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from turbofan.core.outcomes import Crashed, TriggerOutcome
from turbofan.core.reasons import Ref
from turbofan.core.spec import TriggerSpec
from turbofan.errors import TurbofanError
from turbofan.protocol import triggers as wire
from turbofan.protocol.link import Link
from turbofan.protocol.work import StartTrigger, StopTrigger, TriggerEnded
from turbofan.settings import Settings
from turbofan.worker.bundles.bundles import Bundles
from turbofan.worker.logs.sink import Event, Logs, event
from turbofan.worker.process.process import describe_exit, to_own_log
from turbofan.worker.process.zygote import HelperProcess, Zygote

log = logging.getLogger(__name__)

IDLE_S = 60
"""A process with no trigger leaves after this long."""
STUCK_S = 30
"""A trigger that blocks the loop for this long is moved to a process of its own."""
DEATHS_ALONE = 3
FAREWELL_S = 5

_DOTTED_NAME = re.compile(rb'"([A-Za-z_]\w{0,200})\.\w')


@dataclass(eq=False)
class _Trigger:
    order: StartTrigger
    number: int
    resources: ExitStack = field(default_factory=ExitStack)
    root: str | None = None
    runner: "_Runner | None" = None
    deaths: int = 0
    is_over: bool = False
    """It has ended or been stopped, and at most its clean-up is left."""
    is_reported_blocking: bool = False


@dataclass(eq=False)
class _Runner:
    """One trigger process."""

    triggers: dict[int, _Trigger] = field(default_factory=dict)
    child: HelperProcess | None = None
    idle: asyncio.TimerHandle | None = None
    stuck: _Trigger | None = None


class TriggerSupervisor:
    def __init__(
        self, settings: Settings, link: Link, zygote: Zygote, bundles: Bundles, logs: Logs
    ) -> None:
        self._link = link
        self._zygote = zygote
        self._bundles = bundles
        self._logs = logs
        self._on_kill_s = settings.airflow.number("triggerer", "on_kill_timeout", 30)
        self._numbers = itertools.count(1)
        self._held: dict[str, _Trigger] = {}
        self._runners: set[_Runner] = set()
        self._open: dict[str | None, _Runner] = {}
        """The processes that take new triggers, by bundle folder."""
        self._chores: set[asyncio.Task[None]] = set()
        self._emptied = asyncio.Event()

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(self._held)

    def start(self, order: StartTrigger) -> None:
        if order.trigger not in self._held:
            trigger = self._held[order.trigger] = _Trigger(order, next(self._numbers))
            self._do(self._prepare(trigger))

    def stop(self, order: StopTrigger) -> None:
        if trigger := self._held.pop(order.trigger, None):
            self._cancel(trigger, kill=order.cancelled)

    async def run(self) -> None:
        """Until cancelled, which gives the triggers a moment to clean up."""
        try:
            await asyncio.Future()
        finally:
            try:
                for trigger in list(self._held.values()):
                    self._cancel(trigger, kill=False)
                with suppress(TimeoutError):
                    async with asyncio.timeout(FAREWELL_S):
                        while any(runner.triggers for runner in self._runners):
                            self._emptied.clear()
                            await self._emptied.wait()
            finally:
                for chore in self._chores:
                    chore.cancel()

    async def _prepare(self, trigger: _Trigger) -> None:
        source = trigger.order.source
        trigger.resources.enter_context(self._bundles.in_use(source))
        try:
            root = await self._bundles.prepare(source)
        except TurbofanError as error:
            self._end(trigger, Crashed([str(error)]))
        if trigger.is_over:
            trigger.resources.close()
            return
        if _needs_bundle(trigger.order.spec, root):
            trigger.root = str(root)
        self._place(trigger, self._open_runner(trigger.root))

    def _open_runner(self, root: str | None) -> _Runner:
        if root not in self._open:
            self._open[root] = self._new_runner()
        return self._open[root]

    def _new_runner(self) -> _Runner:
        runner = _Runner()
        self._runners.add(runner)
        self._do(self._supervise(runner))
        return runner

    def _close_to_new(self, runner: _Runner) -> None:
        self._open = {root: each for root, each in self._open.items() if each is not runner}

    def _place(self, trigger: _Trigger, runner: _Runner) -> None:
        trigger.runner = runner
        runner.triggers[trigger.number] = trigger
        if runner.idle:
            runner.idle.cancel()
        if runner.child:
            _send_run(runner.child, trigger)

    def _cancel(self, trigger: _Trigger, kill: bool) -> None:
        if trigger.is_over:
            return
        trigger.is_over = True
        if trigger.runner and trigger.runner.child:
            trigger.runner.child.channel.send(wire.encode(wire.Cancel(trigger.number, kill)))
            self._limit_clean_up(trigger)
        elif trigger.runner:
            self._forget(trigger)

    def _end(self, trigger: _Trigger, outcome: TriggerOutcome) -> None:
        if trigger.is_over:
            return
        trigger.is_over = True
        id = trigger.order.trigger

        def acknowledged() -> None:
            if self._held.get(id) is trigger:
                del self._held[id]

        try:
            self._link.post(TriggerEnded(id, outcome), on_ack=acknowledged)
        except TurbofanError as error:
            self._link.post(TriggerEnded(id, Crashed([str(error)])), on_ack=acknowledged)

    def _limit_clean_up(self, trigger: _Trigger) -> None:
        """A trigger that ignores its cancellation must not keep a process for ever."""
        timer = asyncio.get_running_loop().call_later(
            self._on_kill_s + STUCK_S + FAREWELL_S, self._forget, trigger
        )
        trigger.resources.callback(timer.cancel)

    def _forget(self, trigger: _Trigger) -> None:
        trigger.resources.close()
        self._displace(trigger)

    def _displace(self, trigger: _Trigger) -> None:
        runner, trigger.runner = trigger.runner, None
        if runner:
            del runner.triggers[trigger.number]
            if not runner.triggers:
                self._emptied.set()
                self._retire_later(runner)

    def _retire_later(self, runner: _Runner) -> None:
        def retire() -> None:
            self._close_to_new(runner)
            if runner.child:
                runner.child.kill()

        if runner.idle:
            runner.idle.cancel()
        wait_s = IDLE_S if runner in self._open.values() else 0
        runner.idle = asyncio.get_running_loop().call_later(wait_s, retire)

    async def _supervise(self, runner: _Runner) -> None:
        child = None
        try:
            # Without a scheduler, the lease's watchdog may kill whatever is started.
            await self._link.connected.wait()
            child = runner.child = await self._zygote.spawn(
                "turbofan.bridge.triggers.triggers:main",
                link=self._link,
                log=lambda events: self._route(runner, events),
            )
            for trigger in runner.triggers.values():
                _send_run(child, trigger)
            if not runner.triggers:
                self._retire_later(runner)
            with suppress(ConnectionError):
                while True:
                    self._hear(runner, child, await child.channel.receive())
            child.kill()
            death = describe_exit(await child.wait())
        except TurbofanError as error:
            death = f"could not start ({error})"
        finally:
            self._close_to_new(runner)
            self._runners.remove(runner)
            runner.child = None
            if child:
                child.close()
        self._restart(runner, f"The trigger process {death}.")

    def _hear(self, runner: _Runner, child: HelperProcess, data: bytes) -> None:
        report = wire.decode_report(data)
        child.drain_output()
        if (trigger := runner.triggers.get(report.number)) is None:
            if isinstance(report, wire.Blocking) and report.seconds >= STUCK_S:
                child.kill()
            return
        match report:
            case wire.Ended(outcome=outcome):
                if isinstance(outcome, Crashed):
                    outcome = Crashed([child.masker.text(line) for line in outcome.traceback])
                self._end(trigger, outcome)
                self._limit_clean_up(trigger)
            case wire.Done():
                self._forget(trigger)
            case wire.Outdated():
                self._close_to_new(runner)
                self._move(trigger, self._open_runner(trigger.root))
            case wire.Blocking(seconds=seconds, where=where):
                self._report_blocking(trigger, seconds, where)
                if seconds >= STUCK_S:
                    self._close_to_new(runner)
                    if len(runner.triggers) > 1 or trigger.is_over:
                        runner.stuck = trigger
                        child.kill()

    def _report_blocking(self, trigger: _Trigger, seconds: float, where: str) -> None:
        if not trigger.is_reported_blocking:
            trigger.is_reported_blocking = True
            self._warn(
                trigger,
                f"Trigger {trigger.order.spec.classpath} has blocked the event loop for "
                f"{seconds:.1f} s at {where}, which holds up every other trigger. "
                "Await the call, or move it to a thread with asyncio.to_thread.",
            )

    def _move(self, trigger: _Trigger, runner: _Runner) -> None:
        if trigger.is_over:
            self._forget(trigger)
        else:
            self._displace(trigger)
            self._place(trigger, runner)

    def _restart(self, runner: _Runner, death: str) -> None:
        """Start a dead process's triggers again. If it keeps dying they are halved each time,
        until the one that kills it is alone and can be failed without the others."""
        for trigger in list(runner.triggers.values()):
            if trigger.is_over:
                self._forget(trigger)
        if runner.stuck and not runner.stuck.is_over:
            self._move(runner.stuck, self._new_runner())
        elif not runner.stuck and runner.triggers:
            log.warning("%s Its triggers (%d) start again.", death, len(runner.triggers))
        suspects = []
        is_alone = len(runner.triggers) == 1
        for trigger in list(runner.triggers.values()):
            trigger.deaths += not runner.stuck and self._link.connected.is_set()
            if is_alone and trigger.deaths >= DEATHS_ALONE:
                self._end(trigger, Crashed([f"{death} It died each time that this trigger ran."]))
                self._forget(trigger)
            elif trigger.deaths > 1 and not runner.stuck:
                suspects.append(trigger)
            else:
                self._move(trigger, self._open_runner(trigger.root))
        for half in filter(None, (suspects[::2], suspects[1::2])):
            apart = self._new_runner()
            for trigger in half:
                self._move(trigger, apart)

    def _route(self, runner: _Runner, events: list[Event]) -> None:
        by_trigger: dict[_Trigger | None, list[Event]] = defaultdict(list)
        for each in events:
            number = each.get(wire.LOG_FIELD)
            by_trigger[runner.triggers.get(number) if type(number) is int else None].append(each)
        for trigger, own in by_trigger.items():
            if trigger:
                self._write(trigger, own)
            else:
                to_own_log(own)

    def _warn(self, trigger: _Trigger, text: str) -> None:
        log.warning("%s: %s", Ref(*msgspec.structs.astuple(trigger.order.key)), text)
        self._write(trigger, [event(text, "warning")])

    def _write(self, trigger: _Trigger, events: list[Event]) -> None:
        if trigger.order.watched:
            to_own_log(events)
            return
        # Opened for each write: thousands of triggers cannot hold a descriptor each.
        sink = self._logs.open(trigger.order.key, trigger.order.try_number)
        sink.write(events)
        sink.flush()
        self._do(sink.close())

    def _do(self, chore: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)


def _send_run(child: HelperProcess, trigger: _Trigger) -> None:
    child.channel.send(wire.encode(wire.BeginTrigger(trigger.number, trigger.order, trigger.root)))


def _needs_bundle(spec: TriggerSpec, root: Path) -> bool:
    """Whether the class, or a class or function that an argument names, is the bundle's."""
    names = set(_DOTTED_NAME.findall(msgspec.json.encode([spec.classpath, spec.kwargs])))
    return any(
        os.path.exists(f"{root}/{name.decode()}{end}") for name in names for end in ("", ".py")
    )
