"""A file host: a process that parses one DAG file, and then forks or becomes its tasks."""

import asyncio
import logging
import os
import signal
import time
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from turbofan.core.spec import DagSource
from turbofan.core.versions import digest
from turbofan.errors import Invalid, Unavailable
from turbofan.protocol import control
from turbofan.protocol.dags import ParsedFile, Problem
from turbofan.protocol.link import Link
from turbofan.protocol.reads import PathRead
from turbofan.protocol.work import Request
from turbofan.worker.logs import spans
from turbofan.worker.logs.sink import Event, event
from turbofan.worker.parses.inputs import Lookup, ParseInputs
from turbofan.worker.parses.seeds import Parent
from turbofan.worker.process.process import Process, Spares, describe_exit
from turbofan.worker.process.sdk_server import Body
from turbofan.worker.process.start_gate import Permit, StartGate

log = logging.getLogger(__name__)

MAX_PARSE_EVENTS = 1000
MAX_PARSE_CHARS = 4 * 1024 * 1024
HANG_GRACE_S = 2
"""A parse reports its own timeout, unless it is stuck in native code that holds the GIL."""
REUSE_IDLE_S = 10
DESCRIBE_TIMEOUT_S = 120


@dataclass(frozen=True, slots=True)
class Parse:
    file: ParsedFile
    inputs: ParseInputs = field(default_factory=ParseInputs)
    spans: tuple[control.Span, ...] = ()
    """The DAG file's time, with what it waited for of its seed's imports."""
    unshared: str | None = None
    """Why each task needs a parse of its own."""
    failure: str | None = None
    """Why the parse did not come to its end. It is among the file's problems too."""

    @property
    def slowest(self) -> tuple[str, ...]:
        return spans.slowest(self.spans)


Place = tuple[DagSource, Spares | None]
"""A file has one current parse for each seed of its tasks, and one for all other tasks."""


class WrongSeed(Exception):
    def __init__(self, fitting: int) -> None:
        self.fitting = fitting


class Host:
    def __init__(
        self,
        order: control.ParseFile,
        link: Link,
        gate: StartGate,
        not_before: datetime,
        seed: Parent | None = None,
    ) -> None:
        self.order = order
        self.gate = gate
        """For the starts of tasks. All the hosts of one file share it."""
        self.seed = seed
        """Set if it serves only the tasks whose own imports are in this seed."""
        self.not_before = not_before
        """On the scheduler's clock, the parse began no earlier than this."""
        self.began_at = time.monotonic()
        self.parse: Parse | None = None
        self.report: control.Parsed | None = None
        self.process: Process | None = None
        self.said: list[Event] = []
        """What the file logged and printed, for the log of the try that needed the parse."""
        self.users = 0
        self.was_interrupted = False
        """The parse failed through no fault of the file's, as far as can be told."""
        self.is_outdated = False
        self.is_ahead = False
        """Parsed for a task that has not come yet."""
        self._described: dict[str, ParsedFile] = {}
        self._describing: dict[str, asyncio.Lock] = {}
        self._digests: dict[str, str] = {}
        self._link = link
        self._said_chars = 0
        self._asking = 0
        self._lookups: dict[str, Lookup] = {}
        self._spares: Spares | None = None
        self._has_forked = False
        self._expects_more = True
        self._reusable: dict[Process, asyncio.TimerHandle] = {}

    @property
    def source(self) -> DagSource:
        return self.order.source

    @property
    def place(self) -> Place:
        return self.source, self.seed.spares if self.seed else None

    @property
    def is_shareable(self) -> bool:
        """Whether more tasks can have this parse, if what it read is unchanged."""
        if self._spares:
            return self._spares.parent.is_alive
        return any(process.is_alive for process in self._reusable)

    @property
    def forks(self) -> bool:
        return self._spares is not None

    async def load(self, process: Process, parent: Parent) -> Parse:
        """Have the process parse the file. Raises `Unavailable` if it ends before it begins."""
        self.was_interrupted = False
        process.output.sink = self._keep
        process.requests.handler = self._look_up
        process.send(self.order)
        try:
            async with asyncio.timeout(process.hang_timeout_s):
                parsing = await process.receive()
        except TimeoutError:
            parsing = None
            log.error("The process for parsing %s does not answer. It is killed.", self.source.file)
        if not isinstance(parsing, control.Parsing):
            process.kill()
            cause = self.said[-1]["event"] if self.said else describe_exit(await process.wait())
            raise Unavailable(f"The process for parsing {self.source.file} ended early: {cause}")
        own_file = PathRead.take(os.path.join(self.order.root, self.source.file))
        limit_s = parsing.timeout_s + HANG_GRACE_S if parsing.timeout_s else None
        try:
            async with asyncio.timeout(limit_s):
                report = await process.receive()
        except TimeoutError:
            report = control.ParseTimedOut(parsing.timeout_s, None, None, ())
        timed = spans.since((*parent.spans, *control.spans_of(parsing, report)), self.began_at)
        process.output.drain(whole=True)
        if isinstance(report, control.Parsed):
            inputs = ParseInputs(
                (*parent.reads, *report.reads), tuple(self._lookups.values()), report.unchecked
            )
            return Parse(self._accept(process, report), inputs, timed, report.unshared)
        process.kill()
        if isinstance(report, control.SeedDoesNotFit):
            self.said, self._said_chars, self._lookups = [], 0, {}
            raise WrongSeed(report.fitting)
        was_cut_off = self._asking > 0 and not self._link.connected.is_set()
        code = await process.wait()
        if was_cut_off:
            await self._link.connected.wait()
        self.was_interrupted = was_cut_off or (report is None and code == -signal.SIGKILL)
        return self._failure(report, code, own_file, timed)

    async def describe(self, dag_id: str, process: Process) -> ParsedFile | None:
        """One DAG as this parse made it, by the process that is about to run one of its tasks."""
        assert self.parse
        if self.order.describe:
            dags = tuple(dag for dag in self.parse.file.dags if dag.dag_id == dag_id)
            problems = tuple(p for p in self.parse.file.problems if p.dag_id == dag_id)
            return replace(self.parse.file, dags=dags, problems=problems)
        # Or each of a wide DAG's first attempts would describe all its tasks, at the same time.
        async with self._describing.setdefault(dag_id, asyncio.Lock()):
            if dag_id in self._described:
                return self._described[dag_id]
            process.requests.handler = self._look_up
            process.send(control.Describe(dag_id))
            try:
                async with asyncio.timeout(DESCRIBE_TIMEOUT_S):
                    reply = await process.receive()
            except TimeoutError:
                raise Invalid(
                    f"Reading the graph of DAG {dag_id!r} took over {DESCRIBE_TIMEOUT_S} s."
                ) from None
            if not isinstance(reply, control.Described):
                return None
            file = replace(reply.file, parse_ms=self.parse.file.parse_ms)
            self._described[dag_id] = self._masked(process, file)
        return self._described[dag_id]

    def digest_of(self, described: ParsedFile) -> str:
        (dag,) = described.dags
        if dag.dag_id not in self._digests:
            self._digests[dag.dag_id] = digest(dag, described.code)
        return self._digests[dag.dag_id]

    async def take(self, dag_id: str, reuse: bool, is_last: bool) -> tuple[Process, Permit | None]:
        """A process for one attempt, and the permit that it must end when it is done.

        No fork is spent on a parse that nothing else will need: the host becomes its only task,
        and no spare is made after its last one.
        """
        assert self.process and self.report
        self._expects_more = not is_last or self.users > 1 or self.report.dag_count > 1
        if self._spares and not (self._expects_more or self._has_forked or reuse):
            self._spares = None
            self.process.send(control.StopForking())
        if reuse and (process := self._take_reusable()):
            return process, None
        if not self._spares:
            return self.process, None
        self._has_forked = True
        permit = await self.gate.permit(dag_id)
        if reuse and (process := self._take_reusable()):
            permit.end()
            return process, None
        try:
            return self._spares.take(), permit
        except Unavailable:
            permit.end()
            raise

    def fork_ahead(self) -> None:
        if self._spares and self._expects_more:
            self._spares.refill()

    def take_back(self, process: Process) -> None:
        """Keep a process for the next task that opts in to reuse."""
        loop = asyncio.get_running_loop()
        self._reusable[process] = loop.call_later(REUSE_IDLE_S, self._dismiss, process)

    def retire(self) -> None:
        for process in list(self._reusable):
            self._dismiss(process)
        if self._spares:
            self._spares.retire()
        elif self.process and self.parse:
            self.process.retire()
        elif self.process:
            self.process.kill()

    def _take_reusable(self) -> Process | None:
        while self._reusable:
            process, timer = self._reusable.popitem()
            timer.cancel()
            if process.is_alive:
                return process
        return None

    def _dismiss(self, process: Process) -> None:
        self._reusable.pop(process).cancel()
        process.retire()

    def _accept(self, process: Process, report: control.Parsed) -> ParsedFile:
        self.report = report
        if report.can_fork and not report.unshared:
            self._spares = Spares(process)
        return self._masked(process, report.file)

    @staticmethod
    def _masked(process: Process, file: ParsedFile) -> ParsedFile:
        mask = process.output.masker.text
        problems = (
            replace(problem, message=mask(problem.message), traceback=mask(problem.traceback))
            for problem in file.problems
        )
        return replace(file, problems=tuple(problems))

    def _failure(
        self,
        report: control.Message | None,
        code: int,
        own_file: PathRead,
        timed: tuple[control.Span, ...],
    ) -> Parse:
        if isinstance(report, control.ParseTimedOut):
            problem = Problem(
                f"Parsing {self.source.file} timed out after {report.timeout_s:g} s. Move slow "
                "top-level code into a task, or raise [core] dagbag_import_timeout.",
                report.file or own_file.path,
                report.line,
            )
        else:
            problem = Problem(
                f"The process parsing {self.source.file} {describe_exit(code)}. Look for top-level "
                "code that exits, crashes or runs out of memory.",
                own_file.path,
            )
        file = ParsedFile(self.source, problems=(problem,), parse_ms=spans.total_s(timed) * 1000)
        cause = "it did not come to its end"
        return Parse(file, ParseInputs((own_file,), (), cause), timed, cause, problem.message)

    def _keep(self, events: list[Event]) -> None:
        for each in events:
            if len(self.said) > MAX_PARSE_EVENTS or self._said_chars > MAX_PARSE_CHARS:
                return
            self.said.append(each)
            self._said_chars += len(str(each.get("event")))
            if len(self.said) > MAX_PARSE_EVENTS or self._said_chars > MAX_PARSE_CHARS:
                self.said.append(event("The rest of the parse's output is left out.", "warning"))

    async def _look_up(self, body: Body, asker: str | None) -> Body | None:
        self._asking += 1
        try:
            reply = await self._link.call(Request(None, body))
        finally:
            self._asking -= 1
        if str(body.get("type")).startswith("Get"):
            self._lookups.setdefault(repr(body), Lookup(body, reply))
        return reply
