"""A real worker with real processes, whose scheduler is played by the test."""

import asyncio
import json
import os
import textwrap
import threading
import uuid
from dataclasses import dataclass, field

import psutil

from tests.support.waiting import wait_for
from turbofan import clock
from turbofan.core.outcomes import Succeeded
from turbofan.core.spec import DagSource
from turbofan.errors import Stale, TurbofanError
from turbofan.procs.identity import ProcessId
from turbofan.protocol import channel as wire
from turbofan.protocol import work
from turbofan.protocol.link import Link
from turbofan.settings import Settings
from turbofan.worker.process.zygote import Zygote
from turbofan.worker.worker import Worker

# Airflow caches no logger when it sees pytest's variable, and tests must see what users get.
NOT_INHERITED = ("AIRFLOW", "TURBOFAN", "PYTEST_VERSION")
PRELUDE = "import os, sys, time\nfrom pathlib import Path\nfrom airflow.sdk import DAG, task\n"


@dataclass
class Run:
    source: DagSource
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started_at: object = field(default_factory=clock.now)


@dataclass
class Try:
    """What the scheduler has heard of one attempt."""

    id: str
    key: work.InstanceKey
    log_file: object
    is_stale: bool = False
    messages: list = field(default_factory=list)

    def heard(self, kind):
        return next((m for m in reversed(self.messages) if isinstance(m, kind)), None)

    def wait(self, kind=work.Gone):
        wait_for(lambda: self.heard(kind), what=f"{kind.__name__} of {self.key.task_id}")
        return self

    @property
    def outcome(self):
        return self.heard(work.Finish) and self.heard(work.Finish).outcome

    @property
    def cause(self):
        return self.heard(work.Gone).cause

    @property
    def startup(self):
        return self.heard(work.Started).startup

    @property
    def pid(self):
        return self.heard(work.Claim).process.pid

    @property
    def value(self):
        assert isinstance(self.outcome, Succeeded), self.text
        return (self.heard(work.Finish).result or {}).get("value")

    @property
    def text(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    @property
    def log(self):
        return [json.loads(line) for line in self.text.split("\n")[:-1]]


class Bench:
    """Used from the test's thread. The worker's loop runs in another."""

    def __init__(self, folder, env=None, kind="server", lease_s=30):
        self.folder = folder
        self.dags = folder / "dags"
        self.dags.mkdir(exist_ok=True)
        self.settings = Settings.load(
            {
                **{k: v for k, v in os.environ.items() if not k.startswith(NOT_INHERITED)},
                "TURBOFAN_HOME": str(folder / "home"),
                "AIRFLOW_HOME": str(folder / "airflow"),
                **(env or {}),
            }
        )
        self.info = work.WorkerInfo(uuid.uuid4().hex, kind, ProcessId.of(), lease_s=lease_s)
        self.variables = {}
        self.connections = {}
        self.answers = {}
        """For a type of request, a function from its body to the reply."""
        self.tries = {}
        self.zygote = Zygote(self.settings)
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self.call(self._start())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call(self._stop())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(120)

    def write(self, name, text):
        path = self.dags / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def dag(self, text, name=None):
        """Write a file that makes the DAG `d`, and begin a run of it."""
        name = name or f"dag_{uuid.uuid4().hex[:8]}.py"
        self.write(name, PRELUDE + textwrap.dedent(text))
        return Run(DagSource("dags", name, root=str(self.dags)))

    def parse(self, run, **options):
        return self.call(self.worker.parse(run.source, **options))

    def start(
        self,
        run,
        task_id="t",
        *,
        reuse=False,
        stale=False,
        fresh_after=None,
        check_graph=False,
        is_last=False,
        digest=None,
    ):
        attempt = self._try(run, task_id, stale)
        now = clock.now()
        attempt.order = work.Start(
            attempt.id,
            attempt.key,
            len(self.tries),
            "default",
            run.source,
            fresh_after or run.started_at,
            now,
            now,
            reuse,
            check_graph,
            is_last,
            digest,
        )
        self.order(attempt.order)
        return attempt

    def do(self, run, task_id="t", **options):
        return self.start(run, task_id, **options).wait()

    def call_back(self, run, task_id, state, *, of_run=False):
        attempt = self._try(run, task_id, False)
        if of_run:
            attempt.log_file = self.settings.home.run_logs("d", run.id) / "callbacks.log"
        fields = (attempt.id, attempt.key, len(self.tries), run.source, run.started_at)
        self.order(work.RunCallback(*fields, of_run, state, "the cause"))
        return attempt.wait()

    def order(self, order):
        self.loop.call_soon_threadsafe(self._inbox.put_nowait, wire.encode_message(0, order))

    @property
    def zygote_pid(self):
        return self.call(self.zygote.process()).pid

    def processes(self, title=""):
        """The living processes below the zygote whose titles start so."""
        below = psutil.Process(self.zygote_pid).children(recursive=True)
        return [each for each in below if title_of(each).startswith(f"turbofan {title}")]

    def _try(self, run, task_id, stale):
        key = work.InstanceKey("d", run.id, task_id)
        log_file = self.settings.home.log_file("d", run.id, task_id, -1, len(self.tries) + 1)
        attempt = Try(str(uuid.uuid4()), key, log_file, stale)
        self.tries[attempt.id] = attempt
        return attempt

    async def _start(self):
        async def dial():
            return self

        self._inbox = asyncio.Queue()
        self.link = Link(dial)
        self.worker = Worker(self.settings, self.info, self.link, self.zygote)
        self._working = asyncio.create_task(self.worker.run())
        await self.link.connected.wait()

    async def _stop(self):
        await self.worker.stop("the test is over")
        self._working.cancel()
        await asyncio.wait([self._working])
        await self.zygote.close()

    # The link's channel.

    async def receive(self):
        return await self._inbox.get()

    def close(self):
        pass

    def send(self, data):
        frame = wire.decode(data)
        try:
            reply = wire.encode_reply(frame.id, self._answer(frame.message()))
        except TurbofanError as error:
            reply = wire.encode_error(frame.id, error)
        self._inbox.put_nowait(reply)

    def _answer(self, message):
        if attempt := self.tries.get(getattr(message, "attempt", None)):
            attempt.messages.append(message)
        match message:
            case work.Hello():
                return work.Welcome(clock.now())
            case work.Claim() if attempt.is_stale:
                raise Stale("This attempt has been replaced.")
            case work.Claim():
                return _grant(attempt)
            case work.Request(_, body) | work.Finish(result=body) if body:
                return self._answer_request(body)

    def _answer_request(self, body):
        match body:
            case {"type": kind} if kind in self.answers:
                return self.answers[kind](body)
            case {"type": "GetVariable", "key": key} if key in self.variables:
                return {"type": "VariableResult", "key": key, "value": self.variables[key]}
            case {"type": "GetVariable"}:
                return {"type": "ErrorResponse", "error": "VARIABLE_NOT_FOUND"}
            case {"type": "GetConnection", "conn_id": conn_id}:
                empty = dict.fromkeys(["host", "schema", "login", "password", "port", "extra"])
                fixed = {"type": "ConnectionResult", "conn_id": conn_id, "conn_type": "generic"}
                return empty | fixed | self.connections[conn_id]


def _grant(attempt):
    key, now = attempt.key, clock.now()
    ti = {"id": attempt.id, "dag_version_id": attempt.id, "try_number": 1, "map_index": -1}
    run = {
        **dict.fromkeys(["logical_date", "data_interval_start", "data_interval_end"], now),
        "run_after": now,
        "start_date": now,
        "end_date": None,
        "partition_key": None,
        "run_type": "manual",
        "state": "running",
        "consumed_asset_events": [],
    }
    ids = {"dag_id": key.dag_id, "run_id": key.run_id}
    return work.Grant(
        ti | ids | {"task_id": key.task_id}, {"dag_run": run | ids, "max_tries": 0}, now
    )


def title_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def is_dead(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
