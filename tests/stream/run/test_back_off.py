"""Streams against a server on loopback that refuses calls."""

import json
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.streams import PRELUDE, Scenarios


class Api(ThreadingHTTPServer):
    """Each path takes `limit` calls in a second of the clock, and then bans for `ban_s`."""

    request_queue_size = 256

    def __init__(self, limit, ban_s):
        super().__init__(("127.0.0.1", 0), Handler)
        self.limit, self.ban_s, self.lock = limit, ban_s, threading.Lock()
        self.calls = defaultdict(list)
        self.banned_until = defaultdict(float)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def takes(self, path):
        with self.lock:
            now, calls = time.time(), self.calls[path]
            lately = [ok for at, ok in calls[-self.limit :] if ok and int(at) == int(now)]
            is_over = len(lately) >= self.limit or (path.startswith("/cold") and not calls)
            if is_over and now > self.banned_until[path]:
                self.banned_until[path] = now + self.ban_s
            calls.append((now, now >= self.banned_until[path]))
            return calls[-1][1]

    def refusals(self, path):
        return sum(not ok for _, ok in self.calls[path])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status = 200 if self.server.takes(self.path) else 429
        time.sleep(0.02)
        self.send_response(status)
        self.send_header("Retry-After", str(self.server.ban_s))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


CLIENT = """
import requests

def get(path):
    with requests.Session() as session:
        session.trust_env = False
        session.get(f"http://127.0.0.1:{os.environ['API_PORT']}/{path}").raise_for_status()
"""
servers = []


@pytest.fixture(scope="module", autouse=True)
def api():
    with Api(limit=1000, ban_s=2) as server:
        servers[:] = [server]
        yield server
        server.shutdown()


def environment(_):
    port = servers[0].server_port
    connection = {"conn_type": "http", "host": "127.0.0.1", "port": port}
    return {"API_PORT": str(port), "AIRFLOW_CONN_API": json.dumps(connection)}


scenarios = Scenarios(
    shared=CLIENT
    + """
from airflow.providers.http.operators.http import HttpOperator
from airflow.sdk.definitions.retry_policy import ExceptionRetryPolicy, RetryRule
""",
    dag_arguments="default_args={'retry_delay': 0}",
    env=environment,
)
outcome, scene = scenarios.fixtures()


@scenarios.tasks("""
    task(lambda n: get("cold-function"), task_id="function").stream(n=range(3))
    for name, deferrable in (("operator", False), ("deferred", True)):
        HttpOperator.partial(
            task_id=name, http_conn_id="api", method="GET", deferrable=deferrable, retries=1
        ).stream(endpoint=[f"cold-{name}"] * 3)
""")
def test_a_refusal_pauses_the_stream_and_its_item_is_repeated_only_if_it_has_retries(scene, api):
    assert "1 of 3 items failed" in scene.error("function")
    assert [ok for _, ok in api.calls["/cold-function"]] == [False, True, True]
    for name in ("operator", "deferred"):
        assert scene.task(name)["state"] == "success"
        assert [ok for _, ok in api.calls[f"/cold-{name}"]] == [False, True, True, True]


@scenarios.tasks("""
    task(lambda n: get("cold-again"), task_id="work", retries=1).stream(n=[0])
""")
def test_the_pause_outlives_a_retry(scene, api):
    assert [ok for _, ok in api.calls["/cold-again"]] == [False, True]


@scenarios.tasks("""
    policy = ExceptionRetryPolicy([RetryRule(OSError, retry_delay=timedelta(seconds=1))])

    @task(retries=1, retry_policy=policy)
    def work(n):
        note(time.time())
        if n == 0 and try_number() == 1:
            raise OSError("busy")

    work.stream(n=range(2))
""")
def test_a_retry_policy_that_gives_a_delay_pauses_the_stream(scene):
    assert scene.task("work")["state"] == "success"
    assert scene.notes[1] - scene.notes[0] >= 1


@scenarios.tasks("""
    @task
    def work(n):
        get("cold-skipping")
        raise AirflowSkipException

    work.stream(n=range(300))
""")
def test_skipped_items_raise_a_slowed_rate_as_successes_do(scene):
    # At the one item a second that follows the refusal, the run would not end in time.
    items = scene.task("work")["items"]
    assert (items["failed"], items["skipped"]) == (1, 299)


@pytest.mark.slow
def test_a_stream_that_is_told_no_limit_finds_the_one_of_a_server_that_bans(product):
    source = """
with DAG("polite"):
    fetch = task(lambda n: get("items"), task_id="fetch", retries=3, retry_delay=1)
    fetch.stream(n=range(2000), concurrency=32)
"""
    with Api(limit=50, ban_s=3) as server:
        run = product.run(PRELUDE + CLIENT + source, env={"API_PORT": str(server.server_port)})
        server.shutdown()
    assert run.state == "success"
    assert server.refusals("/items") < 150
    assert len(server.calls["/items"]) == 2000 + server.refusals("/items")
