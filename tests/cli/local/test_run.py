"""`turbofan run`, as a user sees it."""

import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.commands import Commands
from tests.support.product import COMMAND, RunResult
from tests.support.waiting import wait_for

EXAMPLE = Path(__file__).parents[3] / "examples" / "orders_pipeline.py"

MAIN = """
    import time
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sdk import DAG, Param, TaskGroup, task
    from helpers import meet

    with DAG("main", params={"greeting": Param("hello", type="string")}):

        @task
        def greet(params, logical_date):
            return [params["greeting"], logical_date.isoformat()]

        @task
        def nothing():
            pass

        with TaskGroup("db", pool="db"):

            @task
            def query(n):
                began = time.time()
                meet(n)
                time.sleep(0.1)
                return began, time.time()

            query.expand(n=list(range(11)))

        greet() >> nothing() >> TriggerDagRunOperator(task_id="kick", trigger_dag_id="child")
"""

HELPERS = """
    import os, pathlib, time

    def meet(n):
        "The first three go on only when all three are running."
        folder = pathlib.Path(os.environ["MEETING"])
        (folder / str(n)).touch()
        while len(os.listdir(folder)) < 3:
            time.sleep(0.02)
"""

CHILD = """
    import time
    from airflow.sdk import DAG, task

    with DAG("child"):
        task(task_id="late")(lambda: time.sleep(0.5))()
"""


@pytest.fixture(scope="module")
def main_run(shared_product):
    product = shared_product
    for name, text in {"main": MAIN, "helpers": HELPERS, "sub/child": CHILD}.items():
        product.write(f"{name}.py", text)
    product.write("broken.py", "from airflow.sdk import DAG\nraise OSError('no such share')")
    (meeting := product.folder / "meeting").mkdir()
    (trap := product.folder / "trap").mkdir()
    # Every Python process of the run notes the SQLite databases that it opens.
    (trap / "sitecustomize.py").write_text(
        "import sys\n"
        "sys.addaudithook(lambda event, args: event == 'sqlite3.connect' and "
        f"print(args[0], file=open({str(product.folder / 'opened')!r}, 'a'), flush=True))"
    )
    arguments = ["--conf", '{"greeting": "hi"}', "--logical-date", "2026-03-01", "--pool", "db=3"]
    env = {
        "MEETING": str(meeting),
        "PYTHONPATH": str(trap),
        "AIRFLOW__CORE__DEFAULT_TIMEZONE": "Europe/Paris",
    }
    return product.run(product.dags, "main", *arguments, env=env)


def test_json_is_all_of_stdout_and_lists_tasks_in_order(main_run):
    assert main_run.process.returncode == 0
    assert main_run.document.keys() == {"dag_id", "run_id", "state", "tasks"}
    names = [(task["task_id"], task["map_index"]) for task in main_run.tasks]
    assert names == [("db.query", n) for n in range(11)] + [
        (name, -1) for name in ("greet", "kick", "nothing")
    ]
    nothing = main_run.task("nothing")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00", nothing.pop("start_date"))
    assert nothing.pop("end_date")
    assert Path(nothing.pop("log_file")).is_file()
    assert nothing == {
        "task_id": "nothing",
        "map_index": -1,
        "state": "success",
        "try_number": 1,
        "pool": "default_pool",
        "pool_slots": 1,
    }


def test_conf_and_a_date_in_the_default_time_zone_reach_the_task(main_run):
    assert main_run.value("greet") == ["hi", "2026-02-28T23:00:00+00:00"]


def test_the_peak_use_of_a_pool_is_its_size(main_run):
    spans = [main_run.value("db.query", n)["__data__"] for n in range(11)]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) == 3


def test_no_airflow_database_is_created_or_opened(main_run, shared_product):
    opened = set((shared_product.folder / "opened").read_text().splitlines())
    assert opened == {str(shared_product.home / "turbofan.db")}
    assert not [path for path in (shared_product.folder / "airflow").rglob("*") if path.is_file()]


def test_a_broken_file_beside_the_named_dag_is_only_a_warning(main_run):
    assert re.search(r"Warning: .*broken\.py, line 2: .*no such share", main_run.process.stderr)


def test_a_mapped_task_gets_one_line_when_it_ends(main_run):
    ends = re.findall(r"db\.query success.*", main_run.process.stderr)
    assert len(ends) == 1
    assert ends[0].endswith("11 instances: 11 success")


def test_it_waits_for_the_runs_that_it_triggers(main_run, shared_product):
    [run] = Commands(shared_product).json("dags", "list-runs", "child")
    assert run["state"] == "success"
    assert "child succeeded" in main_run.process.stderr


def test_a_failure_ends_with_the_log_of_the_task_in_plain_masked_text(product):
    dag = product.write(
        "dag.py",
        """
        from datetime import datetime
        from airflow.sdk import DAG, Variable, task
        with DAG("sad", start_date=datetime.now()):

            @task(retries=1, retry_delay=2.5)
            def first():
                print("\\x1b[2J[/bold] with", Variable.get("api_token"))
                raise ValueError("the shop is closed")

            first() >> task(task_id="second")(lambda: None)()
        """,
    )
    result = product.cli("run", dag, env={"AIRFLOW_VAR_API_TOKEN": "hunter2hunter2"})

    assert result.returncode == 1
    assert re.search(
        r"first up_for_retry.*first failed.*second upstream_failed", result.stdout, re.S
    )
    assert "first waits: try 1 failed" in result.stdout
    assert re.search(r"sad failed after .* \(2 tasks: 1 failed, 1 upstream_failed\)", result.stdout)
    assert r"\x1b[2J[/bold] with ***" in result.stdout
    assert "\x1b" not in result.stdout
    assert re.search(r'dag\.py", line 9, in first\n *ValueError: the shop is closed', result.stdout)
    assert "task_runner.py" not in result.stdout
    assert "the shop is closed" in Path(result.stdout.splitlines()[-1]).read_text()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_calls_on_kill_fails_the_run_and_leaves_no_process(product, number):
    dag = product.write(
        "dag.py",
        """
        import pathlib, subprocess
        from airflow.sdk import DAG, BaseOperator

        class Slow(BaseOperator):
            def execute(self, context):
                child = subprocess.Popen(["sleep", "600"], start_new_session=True)
                pathlib.Path("started").touch()
                child.wait()

            def on_kill(self):
                pathlib.Path("killed").touch()

        with DAG("slow"):
            Slow(task_id="first", retries=3) >> Slow(task_id="second")
        """,
    )
    process = product.start("run", dag, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    wait_for((product.folder / "started").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    assert "sleep" in [member.name() for member in family]
    process.send_signal(number)
    out, err = process.communicate(timeout=60)

    assert process.returncode == 130
    assert (product.folder / "killed").exists()
    assert not [member for member in family if is_alive(member)]
    assert "slow was interrupted" in err
    assert "Traceback" not in err
    document = json.loads(out)
    assert document["state"] == document["tasks"][0]["state"] == "failed"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere.py"], "nowhere.py does not exist"),
        ([EXAMPLE, "--conf", "{a: 1}"], "--conf is not valid JSON"),
        ([EXAMPLE, "--conf", '{"a": NaN}'], "NaN is not a JSON value"),
        ([EXAMPLE, "--conf", '{"a": 1e400}'], "1e400 is not a JSON value"),
        ([EXAMPLE, "--conf", "[1]"], "--conf is not a JSON object"),
        ([EXAMPLE, "--logical-date", "01/02/2026"], "Write it like 2026-01-31"),
        ([EXAMPLE, "--pool", "db"], "like warehouse=4"),
        ([EXAMPLE, "caf\udce9"], "not UTF-8"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(product, arguments, cause):
    assert cause in Commands(product).refusal("run", *arguments)
    assert not product.home.exists()


HEAD = "from airflow.sdk import DAG, BaseOperator as Op, Param\n"
BAD_FILES = {
    "syntax": "x = (",
    "provider": "import airflow.providers.snowflake.hooks.snowflake",
    "cycle": "with DAG('d'):\n a = Op(task_id='a')\n a >> Op(task_id='b') >> a",
    "exits": "import os; os._exit(3)",
    "hangs": "import time; time.sleep(600)",
}


def test_each_kind_of_broken_file_is_named_with_its_cause(product):
    for name, text in BAD_FILES.items():
        product.write(f"{name}.py", HEAD + text)
    result = product.cli("run", product.dags, env={"AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "4"})

    assert (result.returncode, result.stdout) == (2, "")
    for cause in (
        r"syntax\.py, line 2: SyntaxError",
        r"provider\.py, line 2: .*apache-airflow-providers-snowflake",
        r"cycle\.py.*cycle",
        r"exits\.py.*exit.* 3",
        r"hangs\.py, line 2: .*dagbag_import_timeout",
    ):
        assert re.search(cause, result.stderr, re.I), result.stderr
    assert "/turbofan/" not in result.stderr


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        ("", [], "holds no DAG"),
        ("a, b = DAG('a'), DAG('b')", [], "holds 2 DAGs: a and b. Name one"),
        ("d = DAG('d', params={'n': Param(1, type='integer')})", ["-c", '{"n": "x"}'], "integer"),
        ("with DAG('d'): Op(task_id='a', pool='db')", [], "--pool db=1"),
        ("with DAG('d'): Op(task_id='a', pool='db', pool_slots=4)", ["--pool", "db=2"], "has 2"),
    ],
    ids=["none", "several", "params", "no pool", "small pool"],
)
def test_a_run_that_cannot_start_says_why_and_exits_with_2(product, text, arguments, cause):
    result = product.cli("run", product.write("dag.py", HEAD + text), *arguments, "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_the_example_shows_a_live_bar_on_a_terminal_and_loads_every_order(product):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, 120, 0, 0))
    command = [COMMAND, "run", EXAMPLE, "--pool", "orders_api=16", "--json"]
    env = product.env | {"TERM": "xterm", "COLUMNS": "120", "PYTHONUTF8": "1"}
    out = product.folder / "out.json"
    with (
        out.open("w") as file,
        subprocess.Popen(command, env=env, stdout=file, stderr=theirs) as process,
    ):
        os.close(theirs)
        screen = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while data := terminal.read(65536):
                screen += data
    run = RunResult(
        subprocess.CompletedProcess(command, process.returncode, out.read_text(), screen)
    )

    assert sum(region["orders"] for region in run.value("load_and_report").values()) == 5000
    items = {"total": 5000, "succeeded": 5000, "failed": 0, "skipped": 0}
    assert [task["items"] for task in run.tasks if "items" in task] == [items]
    assert re.search(r"━.* of 5,000 items, [\d,.]+/s, .* left", screen.decode())
    assert "Europe" in screen.decode()
