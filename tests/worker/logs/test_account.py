"""The start-up line, and parses that are slow or fail."""

import time
from itertools import pairwise

import pytest

from tests.support.waiting import wait_for
from tests.support.worker import Bench, Run
from turbofan.core.spec import DagSource
from turbofan.protocol import control
from turbofan.protocol.work import Claim

TASK = '\nwith DAG("d"): task(task_id="t")(lambda: time.time())()'
PHASES = ("queued_ms", "bundle_prepare_ms", "dag_file_parse_ms", "spawn_ms")


def test_a_top_level_sleep_is_the_parses_time_with_its_line_and_the_next_task_is_spared(bench):
    run = bench.dag("time.sleep(0.5)" + TASK)
    cold, warm = bench.do(run), bench.do(run)

    line = cold.log[0]
    assert line["event"] == "Worker startup parse complete"
    assert (line["bundle_name"], line["bundle_version"]) == ("dags", None)
    assert (line["dag_file"], line["dag_id"]) == (run.source.file, "d")
    assert line["dag_file_parse_ms"] >= 500
    assert line["slowest"][0].startswith(f"{run.source.file}:4 time.sleep(0.5): ")
    assert line["warm"] is False
    waited_ms = (cold.value - cold.order.ready_at.timestamp()) * 1000
    assert sum(line[phase] for phase in PHASES) == pytest.approx(waited_ms, rel=0.1)
    assert [warm.log[0][field] for field in ("warm", "dag_file_parse_ms")] == [True, 0]
    assert warm.startup.slowest == ()


@pytest.mark.parametrize("news", [control.Parsing, control.Parsed])
def test_a_worker_that_is_late_to_hear_of_a_parse_takes_the_blame_itself(bench, monkeypatch, news):
    def decode_late(frame, decode=control.decode):
        message = decode(frame)
        time.sleep(1.5 * isinstance(message, news))
        return message

    monkeypatch.setattr(control, "decode", decode_late)
    startup = bench.do(bench.dag("time.sleep(0.2)" + TASK)).startup

    assert startup.spawn_ms > startup.dag_file_parse_ms >= 200


def test_a_slow_helper_is_named_with_its_package_and_the_line_that_led_there(bench):
    bench.write("company/__init__.py", "")
    bench.write("company/models/__init__.py", "import time\ntime.sleep(0.2)")
    run = bench.dag("import company.models" + TASK)

    (slowest,) = bench.do(run).startup.slowest
    assert slowest.startswith(
        f"import company.models ({run.source.file}:4), "
        "mostly at company/models/__init__.py:2 time.sleep(0.2): "
    )


def test_each_figure_is_the_trys_own_and_the_parts_stay_within_the_whole(bench, tmp_path):
    (delay := tmp_path / "delay").write_text("0.6")
    code = f"import time; time.sleep(float(open('{delay}').read()))"
    (bench.folder / "site-packages" / "configured.py").write_text(code)
    run = bench.dag(f"import configured\ntime.sleep(0.3); print('half')\ntime.sleep(0.3){TASK}")
    bench.parse(run)
    delay.write_text("0.1")
    run = Run(run.source)
    first = bench.start(run)
    wait_for(lambda: bench.processes("seed configured") and bench.processes("host dag_"))
    tries = [each.wait().startup for each in (first, bench.start(run))]

    for startup in tries:
        parts = [int(line.split()[-2]) for line in startup.slowest]
        assert 0 < sum(parts) <= startup.dag_file_parse_ms
    assert any(line.startswith("import configured: ") for line in tries[0].slowest)


def test_turbofans_own_imports_are_not_the_files_time(bench):
    run = bench.dag("with DAG('d'): task(task_id='s')(lambda n: n).stream(n=[1])")
    spans = bench.parse(run).spans

    assert not [span for span in spans if "turbofan" in span.cause]
    assert any(later.began > earlier.ended for earlier, later in pairwise(spans))


def test_the_first_task_accounts_for_a_parse_that_was_kept_for_it(bench):
    run = bench.dag(
        "time.sleep(0.2); parsed_at = time.time()" + TASK.replace("time.time()", "parsed_at")
    )
    parse = bench.parse(run, keep=True)
    first, second = bench.do(run), bench.do(run)

    assert [dag.dag_id for dag in parse.file.dags] == ["d"]
    assert first.value == second.value < first.order.ready_at.timestamp()
    assert first.startup.dag_file_parse_ms >= 200
    assert first.startup.slowest == parse.slowest != ()
    assert second.startup.warm


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("os._exit(0)", "exited with code 0"),
        ("os.kill(os.getpid(), 9)", "was killed by SIGKILL"),
        ("", "no longer has a DAG 'd'"),
        ("with DAG('d'): pass", "no longer has a task 't'"),
    ],
)
def test_a_failed_parse_is_a_claimed_try_whose_log_has_the_times(bench, code, cause):
    attempt = bench.do(bench.dag(f"time.sleep(0.05); print('so far')\n{code}"))

    assert attempt.heard(Claim)
    assert attempt.outcome is None
    assert cause in attempt.cause
    assert attempt.log[0]["failed_phase"] == attempt.startup.failed_phase == "parse"
    assert attempt.log[0]["dag_file_parse_ms"] >= 50
    assert "so far" in attempt.text
    assert cause in attempt.log[-1]["event"]


def test_a_failed_bundle_is_named_as_the_phase(bench):
    attempt = bench.do(Run(DagSource("unheard_of", "dag.py")))

    assert attempt.heard(Claim)
    assert "unheard_of" in attempt.cause
    assert attempt.log[0]["failed_phase"] == "bundle"


def test_a_problem_of_the_parse_does_not_show_its_secrets(bench):
    bench.variables["shown_token"] = "must-stay-hidden"
    run = bench.dag("from airflow.sdk import Variable\nint(Variable.get('shown_token'))")

    assert "must-stay-hidden" not in repr(bench.parse(run).file.problems)
    attempt = bench.do(run)
    assert "***" in attempt.cause
    assert "must-stay-hidden" not in attempt.text


def test_a_parse_that_hangs_is_ended_and_reported(tmp_path):
    with Bench(tmp_path, {"AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "0.5"}) as bench:
        sleeps = bench.dag("try:\n    time.sleep(600)\nexcept BaseException:\n    time.sleep(600)")
        attempt = bench.start(sleeps)
        (problem,) = bench.parse(sleeps).file.problems
        # Native code that keeps the GIL, so that the process cannot report on itself.
        stuck = bench.parse(bench.dag("import ctypes; ctypes.PyDLL(None).sleep(600)"))

        assert "timed out after 0.5 s" in problem.message
        assert (problem.file, problem.line) == (str(bench.dags / sleeps.source.file), 5)
        assert "timed out" in stuck.file.problems[0].message
        assert attempt.wait().log[0]["failed_phase"] == "parse"
        assert ":5 time.sleep(600)" in attempt.startup.slowest[0]
        assert not bench.processes("host dag_")


def test_an_airflow_that_cannot_be_imported_fails_the_try_with_the_cause(tmp_path):
    (tmp_path / "airflow" / "config").mkdir(parents=True)
    (tmp_path / "airflow/config/airflow_local_settings.py").write_text("raise OSError('no disk')")
    with Bench(tmp_path) as bench:
        attempt = bench.do(bench.dag(TASK))

    assert "Airflow cannot be imported: OSError: no disk" in attempt.cause
    assert attempt.log[0]["failed_phase"] == "spawn"
