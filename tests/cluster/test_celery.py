"""Two servers and a remote worker, on PostgreSQL and Redis."""

import asyncio
import base64
import json
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import pytest
import redis

from tests.conformance import recorded
from tests.support import replay
from tests.support.cluster import TOKEN, Cluster
from tests.support.commands import Commands
from tests.support.servers import Redis
from tests.support.waiting import wait_for
from turbofan.errors import Invalid, Stale
from turbofan.procs.identity import ProcessId
from turbofan.protocol import commands, work
from turbofan.protocol.callbacks import CallbackFailed, Failure
from turbofan.protocol.link import Link
from turbofan.protocol.remote import Servers

DAGS = """
    import os, time
    from pathlib import Path

    from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
    from airflow.sdk import DAG, BaseOperator, Variable

    class Held(BaseOperator):
        "Notes that it began, and ends when the test lets it."

        def execute(self, context):
            ti = context["ti"]
            self.notes = Path(__file__).with_name(ti.run_id)
            self.notes.mkdir(exist_ok=True)
            (self.notes / f"began-{ti.map_index}-{os.getpid()}").touch()
            print("the secret is", Variable.get("api_secret"))
            while not (self.notes / "go").exists():
                time.sleep(0.05)
            for number in range(context["params"]["lines"]):
                print("line", number, "of many")
            return sorted(name for name in os.environ if name.startswith("TURBOFAN_"))

        def on_kill(self):
            (self.notes / "on_kill").touch()

    for queue in ("default", "solo", "gpu"):
        with DAG(f"held_{queue}", params={"lines": 0, "password": ""}):
            Held(task_id="held", queue=queue)

    with DAG("wide", params={"lines": 0}):
        Held.partial(task_id="held", queue="pair").expand(doc=list("abcde"))

    with DAG("deferring"):
        DateTimeSensorAsync(task_id="held", target_time="2020-01-01")
"""
SECRET = "hunter2-in-a-variable"


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("cluster")
    with Redis() as broker, Cluster(folder, postgres.new_database(), broker.url) as cluster:
        cluster.admin.write("dags.py", DAGS)
        recorded.install(cluster.admin.dags)
        cli = Commands(cluster.admin)
        servers = [cluster.serve(0), cluster.serve(1)]
        cli("variables", "set", "api_secret", SECRET)
        cluster.work()
        replay.wait_for_dags(servers[0].api, ["wide"])
        yield SimpleNamespace(
            cluster=cluster,
            cli=cli,
            api=servers[0].api,
            servers=servers,
            redis=redis.Redis.from_url(broker.url),
        )


class Run:
    def __init__(self, site, dag_id, run_id, **conf):
        self.api = site.api
        self.path = replay.trigger(site.api, dag_id, dag_run_id=run_id, conf=conf)
        self.notes = site.cluster.admin.dags / run_id
        self.notes.mkdir(exist_ok=True)

    def began(self):
        return list(self.notes.glob("began-*"))

    def finish(self):
        (self.notes / "go").touch()
        return replay.outcome(self.api, self.path)

    def log(self, server):
        reply = server.api.get(f"/api/v2{self.path}/taskInstances/held/logs/1?full_content=true")
        return [line["event"] for line in reply.json()["content"]] if reply.is_success else []


def test_the_conformance_cases_agree(site):
    outcomes = recorded.run_all(site.servers[1].api, timeout=200)
    assert {name: replay.as_text(outcome) for name, outcome in outcomes.items()} == {
        name: replay.as_text(recorded.expected(name)) for name in recorded.ALL
    }


def test_a_log_is_followed_live_and_outlives_its_worker_on_every_server(site):
    worker = site.cluster.work("--queues", "solo")
    run = Run(site, "held_solo", "logged", lines=20_000)
    for server in site.servers:
        wait_for(lambda: "the secret is ***" in run.log(server))  # noqa: B023
    (task,) = run.finish()["tasks"]
    worker.terminate()
    assert worker.wait(60) == 0

    assert not {"TURBOFAN_WORKER_TOKEN", "TURBOFAN_BROKER_URL"} & set(task["return_value"])
    assert not list(worker.machine.home.rglob("*.log"))
    assert "refused" not in (worker.machine.folder / "worker.log").read_text()
    assert worker.pid not in [each.pid for each in site.cluster.call(commands.GetWorkers())]
    for server in site.servers:
        lines = [line for line in run.log(server) if line.endswith("of many")]
        assert lines == [f"line {number} of many" for number in range(20_000)]


def test_a_servers_trigger_and_a_remote_task_write_one_log(site):
    run = Run(site, "deferring", "deferred")
    assert run.finish()["state"] == "success"
    landmarks = ("Worker startup parse complete", "Trigger fired event")
    for server in site.servers:
        assert [line for line in run.log(server) if line in landmarks] == [*landmarks, landmarks[0]]


def test_cancelling_reaches_a_remote_task(site):
    run = Run(site, "held_default", "cancelled")
    wait_for(run.began)
    replay.call(site.servers[1].api, "PATCH", run.path, {"state": "failed"})
    wait_for((run.notes / "on_kill").exists)


def test_a_queue_without_a_worker_is_named_and_holds_no_slot(site):
    run = Run(site, "held_gpu", "stranded")
    wait_for(lambda: "gpu" in site.cli("why", "held_gpu", "stranded", "held"))
    (pool,) = site.cluster.call(commands.GetPools("default_pool", detail=True))
    assert "held_gpu" not in [holder.ref.dag_id for holder in pool.holders]
    replay.call(site.api, "PATCH", run.path, {"state": "failed"})


def test_a_full_worker_takes_no_more_and_messages_may_be_lost_or_repeated(site):
    site.cluster.work("--queues", "pair", "--concurrency", "2")
    queue = "turbofan:turbofan.pair"
    run = Run(site, "wide", "wide", password="hunter2-in-the-conf")
    wait_for(lambda: len(run.began()) == 2 and site.redis.llen(queue) >= 3)

    messages = site.redis.lrange(queue, 0, -1)
    for message in map(json.loads, messages):
        assert message["content-type"] == "application/json"
        assert "hunter2" not in f"{message}{base64.b64decode(message['body'])}"
    assert len(run.began()) == 2
    site.redis.delete(queue)
    site.redis.lpush(queue, messages[0], messages[0], messages[0])

    assert [task["try_number"] for task in run.finish()["tasks"]] == [1] * 5
    assert sorted(note.name.split("-")[1] for note in run.began()) == list("01234")


def test_celerys_own_tools_see_a_worker_and_its_task_and_can_drain_it(site):
    worker = site.cluster.work("--queues", "solo", env={"TURBOFAN_SHUTDOWN_GRACE_S": "200"})
    node = f"turbofan-{worker.pid}@{ProcessId.of().hostname}"
    run = Run(site, "held_solo", "inspected")
    wait_for(run.began)

    def celery(*args):
        command = [sys.executable, "-m", "celery", "-A", "turbofan.executors.app", *args]
        env = worker.machine.env | {"CELERY_BROKER_URL": "memory://"}
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout

    (active,) = json.loads(celery("inspect", "active", "--json", "-d", node, "-t", "30"))[node]
    assert (active["name"], active["args"][0]["key"]["run_id"]) == ("turbofan.start", "inspected")
    celery("control", "shutdown", "-d", node)  # which Celery does not answer
    wait_for(lambda: "Stopping" in (worker.machine.folder / "worker.log").read_text())
    assert [(task["state"], task["try_number"]) for task in run.finish()["tasks"]] == [
        ("success", 1)
    ]
    assert worker.wait(60) == 0


class Stranger:
    """A worker of the test's own, which has the token but no task."""

    def __init__(self, kind, queues=()):
        self.info = work.WorkerInfo(f"stranger-{kind}", kind, ProcessId.of(), queues)

    def hello(self):
        return work.Hello(self.info)

    def obey(self, order):
        pass


def test_a_workers_token_opens_no_command_and_an_attempt_has_one_holder(site):
    def waiting_start():
        message = site.redis.rpop("turbofan:turbofan.gpu")
        body = message and json.loads(base64.b64decode(json.loads(message)["body"]))
        return body and msgspec.convert(body[0][0], work.Start)

    def push(attempt, run_id):
        names = {"dag_id": "held_gpu", "run_id": run_id, "task_id": "held", "map_index": -1}
        return work.Request(attempt, {"type": "SetXCom", "key": "k", "value": 1, **names})

    async def scenario():
        links = [Link(Servers([server.url], TOKEN).dial) for server in site.servers]
        with pytest.raises(Invalid, match="Hello of a remote worker"):
            await links[0].run(Stranger("server"))

        holder, rival = links
        peers = Stranger("remote", ("gpu",)), Stranger("remote")
        peers[1].info = work.WorkerInfo("rival", "remote", ProcessId.of())
        running = [
            asyncio.create_task(link.run(peer)) for link, peer in zip(links, peers, strict=True)
        ]
        with pytest.raises(Invalid, match="may not send DeleteDag"):
            await holder.call(commands.DeleteDag("wide"))

        await asyncio.to_thread(Run, site, "held_gpu", "claimed")
        attempt = (await asyncio.to_thread(wait_for, waiting_start)).attempt
        await holder.call(work.Claim(attempt))
        await holder.call(push(attempt, "claimed"))
        for message in (work.Claim(attempt), push(attempt, "claimed")):
            with pytest.raises(Stale):
                await rival.call(message)
        await holder.call(CallbackFailed(attempt, 1, Failure("callback", "page_me", "no route")))
        await holder.call(work.Gone(attempt))
        with pytest.raises(Stale):
            await holder.call(push(attempt, "claimed"))
        for link, task in zip(links, running, strict=True):
            await link.call(work.Goodbye())
            task.cancel()

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("env", "path", "cause"),
    [
        ({"TURBOFAN_WORKER_TOKEN": "x" * 20}, "", "TURBOFAN_WORKER_TOKEN is not the server's"),
        ({"TURBOFAN_WORKER_TOKEN": "short"}, "", "at least 16"),
        ({"TURBOFAN_BROKER_URL": "redis//:hunter2@127.0.0.1"}, "", "needs TURBOFAN_BROKER_URL"),
        ({}, "/elsewhere", "Check the URL"),
    ],
)
def test_a_worker_that_cannot_join_says_why(site, env, path, cause):
    machine = site.cluster.worker_machine()
    result = machine.cli("worker", "--server", site.servers[0].url + path, env=env)
    assert result.returncode == 2
    assert cause in result.stderr
    assert "hunter2" not in result.stderr and "Traceback" not in result.stderr
