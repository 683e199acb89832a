import textwrap

import pytest

from tests.support.worker import Run, is_dead
from turbofan.core.outcomes import Succeeded
from turbofan.protocol import work
from turbofan.worker.parses import hosts
from turbofan.worker.process.start_gate import CORES


def two_tasks(bench, first, second="pass", top=""):
    tasks = {"first": first, "second": second}
    return bench.dag(
        f"import datetime, logging, subprocess, threading\n{top}\nwith DAG('d'):\n"
        + "".join(
            f"    @task\n    def {name}(ti=None):\n"
            f"{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n    {name}()\n"
            for name, body in tasks.items()
        )
    )


def test_a_reused_process_waits_while_the_starts_of_its_file_fill_the_cores(bench, monkeypatch):
    monkeypatch.setattr(hosts, "START_PATIENCE_S", 3600)
    run = two_tasks(bench, "pass")
    first = bench.do(run, "first", reuse=True)
    gate = bench.worker._hosts._gates_of_files[run.source]
    permits = [bench.call(gate.permit("d")) for _ in range(CORES + 1)]

    waiting = bench.start(run, "second", reuse=True).wait(work.Claim)
    assert bench.do(two_tasks(bench, "return 1"), "first").value == 1
    assert waiting.outcome is None

    for permit in permits:
        bench.loop.call_soon_threadsafe(permit.end)
    assert isinstance(waiting.wait().outcome, Succeeded)
    assert waiting.pid == first.pid


def test_a_reused_process_is_reset_between_tasks(bench, tmp_path):
    run = two_tasks(
        bench,
        f"""
        print("from the first", end="", flush=True)
        before = os.getcwd()
        os.chdir("{tmp_path}")
        os.environ["LEFT"] = "1"
        del os.environ["PATH"]
        logging.getLogger("mine").addHandler(logging.FileHandler("left.log"))
        logging.getLogger().setLevel("CRITICAL")
        sys.stdout = None
        return [before, subprocess.Popen(["/bin/sleep", "600"], start_new_session=True).pid]
        """,
        """
        from airflow.sdk import get_current_context
        print("from the second")
        logging.getLogger("mine").info("still logged")
        names = [get_current_context()["ti"].task_id, os.environ["AIRFLOW_CTX_TASK_ID"]]
        return [os.getcwd(), "LEFT" in os.environ, "PATH" in os.environ, names]
        """,
    )
    first = bench.do(run, "first", reuse=True)
    folder, sleeper = first.value
    assert is_dead(sleeper)
    second = bench.do(run, "second", reuse=True)

    assert first.pid == second.pid
    assert second.value == [folder, False, True, ["second", "second"]]
    assert second.log[0]["event"] == "Worker startup parse complete"
    assert "from the first" in first.text
    assert "from the first" not in second.text
    assert "from the second" in second.text
    assert [e["task_id"] for e in second.log if e["event"] == "still logged"] == ["second"]
    assert (tmp_path / "left.log").read_text() == ""


@pytest.mark.parametrize(
    "body",
    [
        "raise ValueError",
        "from airflow.sdk.exceptions import AirflowTaskTimeout\nraise AirflowTaskTimeout",
        "sys.kept = b'x' * 150_000_000",
        "threading.Timer(600, print).start()",
    ],
)
def test_a_process_is_replaced_after_a_failure_a_timeout_growth_or_a_stray_thread(bench, body):
    run = two_tasks(bench, body)
    first = bench.do(run, "first", reuse=True)
    second = bench.do(run, "second", reuse=True)

    assert is_dead(first.pid)
    assert second.outcome == Succeeded()


def test_only_tasks_that_opt_in_get_a_used_process(bench):
    run = two_tasks(bench, "pass")
    reusing, fresh = bench.do(run, "first", reuse=True), bench.do(run, "second")

    assert fresh.pid != reusing.pid
    assert bench.do(run, "first", reuse=True).pid == reusing.pid


def test_reuse_keeps_to_the_rules_for_sharing_a_parse(bench):
    run = two_tasks(bench, "pass")
    unshareable = two_tasks(bench, "pass", top="os.system('true')")
    attempts = [bench.do(each, "first", reuse=True) for each in (run, unshareable, unshareable)]
    attempts.append(bench.do(Run(run.source), "first", reuse=True))

    assert len({attempt.pid for attempt in attempts}) == 4
