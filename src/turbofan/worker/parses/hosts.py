"""Decides which parse an attempt may use, and keeps the number of hosts bounded."""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from turbofan import clock
from turbofan.core.spec import DagSource
from turbofan.errors import Unavailable
from turbofan.protocol import control
from turbofan.protocol.link import Link
from turbofan.protocol.work import InstanceKey, WorkerInfo
from turbofan.settings import Settings
from turbofan.worker.bundles.bundles import Bundles
from turbofan.worker.logs import spans
from turbofan.worker.parses.host import Host, Parse, Place, WrongSeed
from turbofan.worker.parses.seeds import MAX_REMEMBERED, Parent, Seeds, code_of
from turbofan.worker.process.start_gate import StartGate
from turbofan.worker.process.zygote import Zygote
from turbofan.worker.shared_work import result_of

__all__ = ["Hosts", "Need", "Parse"]

IDLE_S = 30
PARSE_PATIENCE_S = 0.5
START_PATIENCE_S = 0.1
LOAD_ATTEMPTS = 3

NO_PARSE = "this worker had no parse of the file"
NO_SEEDED_PARSE = "this worker had no parse of the file with this task's imports loaded"
OLD_PARSE = "the last parse began before this run or try was due"
BUSY_PARSE = "the file was still being parsed for another task"
NO_FORK = "processes are not forked here, so each one parses the file"


@dataclass(slots=True)
class Need:
    """An attempt's request for a parse, and how it was met."""

    source: DagSource
    root: Path
    key: InstanceKey
    fresh_after: datetime
    sent_at: datetime
    """Both on the scheduler's clock."""
    reuse: bool = False
    is_task: bool = False
    began_ns: int = field(default_factory=time.time_ns)
    host: Host | None = None
    """Must be released."""
    cold_reason: str | None = None
    parsed_ahead: bool = False
    """The parse was made for this attempt before the attempt was known."""
    waited_for_seed: tuple[control.Span, ...] = ()


class _Unshared(NamedTuple):
    reason: str
    signs: tuple[str, ...]


class Hosts:
    def __init__(
        self, info: WorkerInfo, link: Link, zygote: Zygote, bundles: Bundles, settings: Settings
    ) -> None:
        self._info = info
        self._link = link
        self._bundles = bundles
        self._max_idle = int(settings.number("TURBOFAN_MAX_IDLE_HOSTS", 8))
        self._seeds = Seeds(zygote, settings.number("TURBOFAN_SEED_MEMORY_MB", 512) * 2**20)
        self._gate = StartGate(PARSE_PATIENCE_S)
        self._gates_of_files: WeakValueDictionary[DagSource, StartGate] = WeakValueDictionary()
        self._current: dict[Place, Host] = {}
        """The newest parse of each file, which may still be going on."""
        self._loads: dict[Host, asyncio.Task[Parse]] = {}
        self._checkouts: dict[Host, ExitStack] = {}
        self._idle: dict[Host, asyncio.TimerHandle] = {}
        self._unshared: dict[DagSource, _Unshared] = {}
        """Files whose last parse served one task only, so that nobody waits for the next."""

    async def fork_ahead(self) -> None:
        (await self._seeds.bare()).refill()

    async def parse(self, source: DagSource, root: Path, *, keep: bool) -> Parse:
        host = self._start(source, root, None, clock.now() - self._link.skew)
        try:
            parse = await result_of(self._loads[host])
            if keep and host.is_shareable:
                host.is_ahead = True
                self._make_current(host)
            return parse
        finally:
            self.release(host)

    async def acquire(self, need: Need) -> Host:
        """A host whose parse is right for the attempt, or whose parse has failed."""
        asked_at = time.monotonic()
        reason, seed = NO_PARSE, None
        # A process that is reused keeps its imports anyway.
        if need.is_task and not need.reuse:
            seed = await self._seeds.for_task(need.source, need.key)
        if seed:
            reason, need.waited_for_seed = NO_SEEDED_PARSE, spans.since(seed.spans, asked_at)
        while host := self._current.get((need.source, seed.spares if seed else None)):
            if host.not_before < need.fresh_after:
                reason = OLD_PARSE
                break
            if host.parse and not host.forks and not need.reuse:
                break
            self._hold(host)
            need.host, need.cold_reason = host, None if host.parse else BUSY_PARSE
            if not host.parse:
                await asyncio.wait([self._loads[host]])
            change = await self._find_change(host) if host.began_at < asked_at else None
            if not change and host.is_shareable and (host.forks or need.reuse):
                if host.is_ahead:
                    host.is_ahead, need.parsed_ahead, need.cold_reason = False, True, NO_PARSE
                return host
            host.is_outdated |= change is not None
            reason = f"{change} changed after the last parse" if change else NO_PARSE
            self._forget(host)
            need.host = None
            self.release(host)

        unshared = self._unshared.get(need.source)
        need.cold_reason = unshared.reason if unshared else reason
        not_before = max(need.sent_at, clock.now() - self._link.skew)
        need.host = host = self._start(need.source, need.root, need.key, not_before, seed)
        if not unshared:
            self._make_current(host)
        parse = await result_of(self._loads[host])
        if parse.unshared:
            need.cold_reason = _not_shared(parse.unshared)
        elif not host.forks:
            need.cold_reason = NO_FORK
        return host

    def learn(self, need: Need, report: control.TaskImported) -> str | None:
        """Returns why the task will have to make these imports again, if that is known."""
        if not (need.host and (parsed := need.host.report) and parsed.can_fork):
            return None
        self._seeds.tasks.learn(need.source, need.key, report, code_of(parsed), need.began_ns)
        if self._info.kind != "run":
            self._seeds.make_for_task(need.source, need.key)
        return self._seeds.why_none_for_task(need.source, need.key, report.imports)

    def release(self, host: Host) -> None:
        host.users -= 1
        if not host.forks and host.is_shareable and not host.is_outdated:
            # Without fork, the only way to use a parse again is to keep the process that made it.
            self._make_current(host)
        if host.users:
            return
        if self._current.get(host.place) is host and host.is_shareable:
            self._idle[host] = asyncio.get_running_loop().call_later(IDLE_S, self._retire, host)
            if len(self._idle) > self._max_idle:
                self._retire(next(iter(self._idle)))
        else:
            self._retire(host)

    def close(self) -> None:
        for host in list(self._loads):
            self._retire(host)

    async def _find_change(self, host: Host) -> str | None:
        if not host.parse or not host.is_shareable:
            return None
        inputs = host.parse.inputs
        return inputs.changed_path() or await inputs.changed_lookup(self._link)

    def _start(
        self,
        source: DagSource,
        root: Path,
        key: InstanceKey | None,
        not_before: datetime,
        seed: Parent | None = None,
    ) -> Host:
        """A parse that is for no task describes the file."""
        suspects = unshared.signs if (unshared := self._unshared.get(source)) else ()
        order = control.ParseFile(source, str(root), self._info.id, key is None, key, suspects)
        gate = self._gates_of_files.setdefault(source, StartGate(START_PATIENCE_S))
        host = Host(order, self._link, gate, not_before, seed)
        self._checkouts[host] = checkout = ExitStack()
        checkout.enter_context(self._bundles.in_use(order.source))
        self._loads[host] = load = asyncio.create_task(self._load(host))
        load.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._hold(host)
        return host

    async def _load(self, host: Host) -> Parse:
        for_task = not host.order.describe
        for attempts_left in reversed(range(LOAD_ATTEMPTS)):
            try:
                try:
                    parent = host.seed
                    if not (parent and parent.spares.parent.is_alive):
                        parent = await self._seeds.parent(host.source, make=for_task)
                    parse = await self._load_from(host, parent)
                except WrongSeed as error:
                    self._seeds.cut(host.source, error.fitting)
                    parse = await self._load_from(host, Parent(await self._seeds.bare()))
            except Unavailable:
                if attempts_left:
                    continue
                raise
            # A parse that was killed is tried again. If it is killed each time, the file is at
            # fault.
            if not (host.was_interrupted and attempts_left):
                break
        host.parse = parse
        if host.report and host.report.can_fork:
            self._seeds.learn(host.source, host.report, make=for_task and self._info.kind != "run")
        self._note_sharing(host, parse)
        return parse

    async def _load_from(self, host: Host, parent: Parent) -> Parse:
        key = host.order.key
        permit = await self._gate.permit(key.dag_id if key else None)
        try:
            host.process = process = parent.spares.take()
            await process.born()
            permit.follow(process.pid)
            return await host.load(process, parent)
        finally:
            permit.end()
            # Later, so that the host's first task does not share the cores with this fork.
            delay_s = 0 if host.order.describe else 0.02
            asyncio.get_running_loop().call_later(delay_s, parent.spares.refill)

    def _note_sharing(self, host: Host, parse: Parse) -> None:
        was_unshared = self._unshared.pop(host.source, None)
        if not host.forks:
            self._forget(host)
            reason = _not_shared(parse.unshared) if parse.unshared else NO_FORK
            self._unshared[host.source] = _Unshared(
                reason, host.report.signs if host.report else ()
            )
            if len(self._unshared) > MAX_REMEMBERED:
                del self._unshared[next(iter(self._unshared))]
        elif was_unshared and not host.order.describe:
            self._make_current(host)

    def _hold(self, host: Host) -> None:
        host.users += 1
        if timer := self._idle.pop(host, None):
            timer.cancel()

    def _make_current(self, host: Host) -> None:
        previous, self._current[host.place] = self._current.get(host.place), host
        if previous and previous is not host and not previous.users:
            self._retire(previous)

    def _forget(self, host: Host) -> None:
        if self._current.get(host.place) is host:
            del self._current[host.place]

    def _retire(self, host: Host) -> None:
        self._forget(host)
        if timer := self._idle.pop(host, None):
            timer.cancel()
        if load := self._loads.pop(host, None):
            load.cancel()
            host.retire()
            self._checkouts.pop(host).close()


def _not_shared(cause: str) -> str:
    return f"the parse cannot be shared: {cause}"
