"""Gets an attempt its bundle, its parse and its process, and times each for the start-up line."""

import time

from turbofan.errors import Invalid, Unavailable
from turbofan.protocol import control
from turbofan.protocol.work import (
    CheckGraph,
    RunCallback,
    Start,
)
from turbofan.worker.attempts.shared import SharedParts
from turbofan.worker.logs import spans
from turbofan.worker.logs.account import Account
from turbofan.worker.logs.try_log import TryLog
from turbofan.worker.parses.host import Host
from turbofan.worker.parses.hosts import Need
from turbofan.worker.process.process import Process
from turbofan.worker.process.start_gate import Permit


class ProcessSupply:
    def __init__(
        self,
        shared: SharedParts,
        id: str,
        order: Start | RunCallback,
        account: Account,
        log: TryLog,
    ) -> None:
        self._shared = shared
        self._id = id
        self._order = order
        self._account = account
        self._log = log
        self._need: Need | None = None
        self._permit: Permit | None = None
        self.process: Process | None = None
        """Until the attempt ends, or the process goes on to another."""

    @property
    def host(self) -> Host:
        assert self._need and self._need.host
        return self._need.host

    async def get(self) -> Process:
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
        need.is_task, began = isinstance(order, Start), time.monotonic()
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
        self.process, self._permit = await host.take(order.key.dag_id, reuse, is_last)
        try:
            await self.process.born()
        except Unavailable as error:
            self._log.say(str(error), "warning")
        if isinstance(order, Start) and order.checks_graph and self.process.is_alive:
            await self._check_graph(host, self.process, order.digest)
        return self.process

    async def wait_for_a_core(self) -> None:
        """For a process that needed no fork, or whose permit ran out before the claim was granted.

        This follows the claim, so that the claims of reused processes still share their commits.
        """
        if not self._permit or self._permit.has_ended:
            self._permit = await self.host.gate.permit(self._order.key.dag_id)

    def note_start(self) -> None:
        """The process has been sent its job."""
        if self._permit and self.process:
            self._permit.follow(self.process.pid)
            self.host.fork_ahead()

    def end_permit(self) -> None:
        if self._permit:
            self._permit.end()

    def learn(self, report: control.TaskImported) -> None:
        assert self._need
        if why := self._shared.hosts.learn(self._need, report):
            self._log.say(f"This task's imports cannot be made ahead of it: {why}.", "info")

    def release(self) -> None:
        self.end_permit()
        if self.process:
            self.process.kill()
        if self._need and self._need.host:
            self._shared.hosts.release(self._need.host)
        self._permit = self.process = self._need = None

    async def _check_graph(self, host: Host, process: Process, digest: str | None) -> None:
        process.output.sink = self._log.write
        file = await host.describe(self._order.key.dag_id, process)
        if file and file.dags:
            is_same = host.digest_of(file) == digest
            self._shared.link.post(CheckGraph(self._id, None if is_same else file), lazy=True)
        elif file and file.problems:
            self._account.failed_phase = "parse"
            raise Invalid(file.problems[0].message)
