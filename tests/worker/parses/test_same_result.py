"""However its top-level code is written, a task gets what a parse of its own would give it."""

import threading
import uuid
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.support.worker import Bench, Run
from tests.worker.parses import top_level
from turbofan.protocol.work import CheckGraph

PLACES = ("file", "helper", "library")
SETTINGS = ("aab", "cd")
"""The setting at each task of two runs. The second run starts from a seed, if there is one."""
DAG = """
with DAG("d"):
    task(task_id="t")(lambda: get() if "get" in globals() else value)()
    if isinstance(globals().get("value"), str):
        task(task_id=f"for_{value[0]}".replace("/", ""))(lambda: None)()
"""


def open_bench(folder, **env):
    (folder / "site-packages").mkdir()
    (folder / "site-packages" / "tuned.py").write_text(top_level.TUNED)
    (folder / "site-packages" / "configured.py").write_text(top_level.CONFIGURED)
    more = {
        "PYTHONPATH": str(folder / "site-packages"),
        "TURBOFAN_PRELOAD": "tuned,configured",
        "CONFIGURED_BY": str(folder / "rc"),
    }
    return Bench(folder, env | more)


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    with open_bench(tmp_path_factory.mktemp("default")) as bench:
        yield bench


@pytest.fixture(scope="module")
def spawning(tmp_path_factory):
    with open_bench(tmp_path_factory.mktemp("spawn"), TURBOFAN_START_METHOD="spawn") as bench:
        yield bench


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as http:
        threading.Thread(target=http.serve_forever, args=[0.05], daemon=True).start()
        yield root, f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def observe(bench, server, way, place):
    """What each task got, and the task ids that each run's first parse gave."""
    key = f"m{uuid.uuid4().hex}"
    folder = server[0] / key
    code = (
        "import os, sys, time\nfrom pathlib import Path\n"
        f"D, KEY, URL = '{folder}', '{key}', '{server[1]}/{key}/plain'\n{way.code}\n"
    )
    if place != "file":
        home = bench.dags if place == "helper" else bench.folder / "site-packages"
        (home / f"{key}.py").write_text(code)
        code = f"from {key} import *\n"
    source = bench.dag(code + DAG).source
    values, graphs = [], []
    for settings in SETTINGS:
        run, last = Run(source), None
        for setting in settings:
            if setting != last:
                top_level.store(folder, setting)
                bench.variables[key], bench.connections[key] = setting, {"host": setting}
            attempt = bench.do(run, check_graph=last is None)
            values.append(attempt.value)
            if last is None:
                (dag,) = attempt.heard(CheckGraph).file.dags
                graphs.append({task.task_id for task in dag.tasks})
            last = setting
    if way.expected == "distinct":
        return len(set(values))
    return values, graphs if way.expected == "follows" else None


def right_result(way):
    values = list("".join(SETTINGS))
    if way.expected == "distinct":
        return len(values)
    if way.expected == "ok":
        return [True] * len(values), None
    has_value = "get" not in way.code.split() and "get():" not in way.code
    return values, [{"t", f"for_{run[0]}"} if has_value else {"t"} for run in SETTINGS]


def placed(shift):
    """Each way in one place. The three shifts together put it in all of them."""
    return [
        pytest.param(way, place, id=f"{way.name}-{place}")
        for number, way in enumerate(top_level.ALL)
        for place in [PLACES[(number + shift) % 3]]
    ]


@pytest.mark.parametrize(("way", "place"), placed(0))
def test_each_task_gets_the_result_of_a_fresh_parse(default, server, way, place):
    assert observe(default, server, way, place) == right_result(way)


@pytest.mark.slow
@pytest.mark.parametrize(("way", "place"), placed(1) + placed(2))
def test_it_does_so_wherever_the_code_is(default, server, way, place):
    assert observe(default, server, way, place) == right_result(way)


@pytest.mark.slow
@pytest.mark.parametrize(("way", "place"), placed(0))
def test_a_new_interpreter_for_each_task_gives_the_same(default, spawning, server, way, place):
    assert observe(spawning, server, way, place) == observe(default, server, way, place)
