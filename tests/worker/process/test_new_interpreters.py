"""Tasks that get a new interpreter: where fork is unsafe, and under another user."""

import os
import pwd
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.support.waiting import require_program, wait_for
from tests.support.worker import Bench, is_dead
from turbofan.protocol.work import Kill


def test_without_fork_each_task_parses_in_its_own_interpreter(tmp_path):
    with Bench(tmp_path, {"TURBOFAN_START_METHOD": "spawn"}) as bench:
        bench.variables["greeting"] = "hello"
        run = bench.dag("""
            import subprocess
            from airflow.sdk import Variable
            from _thread import get_native_id
            parser = get_native_id()
            with DAG("d"):
                @task
                def t():
                    sleeper = subprocess.Popen(["sleep", "600"], start_new_session=True)
                    return [parser, Variable.get("greeting"), sleeper.pid]
                t()
        """)
        reused, again = bench.do(run, reuse=True), bench.do(run, reuse=True)
        fresh = bench.do(run)

        assert reused.value[:2] == again.value[:2] == [reused.pid, "hello"]
        assert fresh.value[0] == fresh.pid != reused.pid
        assert is_dead(fresh.value[2])
        assert "not forked here" in fresh.startup.cold_reason
        assert "processes are not forked" in reused.startup.cold_reason
        assert again.startup.warm


def python_for_others(folder):
    """This Python may be in a private home. The system's then stands in, with our packages."""
    yield sys.executable
    system = "/usr/bin/python{}.{}".format(*sys.version_info)
    if os.path.exists(system):
        subprocess.run([system, "-m", "venv", "--without-pip", folder], check=True)
        (packages,) = folder.glob("lib/*/site-packages")
        ours = sysconfig.get_path("purelib")
        (packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!r})")
        yield str(folder / "bin" / "python")


def nobody_can_run(python):
    command = ["sudo", "-n", "-E", "-u", "nobody", python, "-P", "-c", "import turbofan"]
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def open_bench():
    """A worker whose Python and DAG folder another user can read."""
    require_program("sudo")
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder = Path(name)
        folder.chmod(0o755)
        python = next(filter(nobody_can_run, python_for_others(folder / "venv")), None)
        if not python:
            pytest.skip("sudo does not let this user run Turbofan as 'nobody'")
        patch.setattr(sys, "executable", python)
        with Bench(folder, {"AIRFLOW__CORE__DEFAULT_IMPERSONATION": "nobody"}) as bench:
            yield bench


def test_a_task_runs_as_the_other_user_and_the_line_appears_twice(open_bench):
    open_bench.variables["its_token"] = "for-nobody-only"
    run = open_bench.dag("""
        from airflow.sdk import Variable
        with DAG("d"):
            @task
            def t():
                print("got", Variable.get("its_token"))
                return os.getuid()
            t()
    """)
    attempt = open_bench.do(run)

    assert attempt.value == pwd.getpwnam("nobody").pw_uid
    assert "got ***" in attempt.text
    lines = [line for line in attempt.log if line["event"] == "Worker startup parse complete"]
    assert [line["user_switch"] for line in lines] == ["before", "after"]
    assert attempt.log[0] == lines[0]


def test_a_task_of_another_user_gets_on_kill_and_leaves_nothing(open_bench):
    run = open_bench.dag("""
        from airflow.providers.standard.operators.bash import BashOperator
        with DAG("d"):
            BashOperator(task_id="t", bash_command="setsid sleep 600 & echo sleeper $!; wait")
    """)
    attempt = open_bench.start(run)
    (said,) = wait_for(lambda: [e["event"] for e in attempt.log if e["event"][:7] == "sleeper"])
    open_bench.order(Kill(attempt.id, "cancelled"))

    assert "Sending SIGTERM signal to process group" in attempt.wait().text
    assert is_dead(int(said.split()[1]))


@pytest.mark.slow
def test_a_task_of_another_user_is_killed_when_it_overruns_its_timeout(open_bench):
    run = open_bench.dag("""
        import signal
        from datetime import timedelta
        with DAG("d"):
            @task(execution_timeout=timedelta(seconds=0.2))
            def t():
                print("pid", os.getpid())
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM, signal.SIGTERM])
                time.sleep(600)
            t()
    """)
    attempt = open_bench.do(run)

    assert "execution_timeout" in attempt.cause
    (said,) = [line["event"] for line in attempt.log if line["event"].startswith("pid ")]
    assert is_dead(int(said.split()[1]))


def test_a_task_never_runs_as_the_wrong_user(open_bench):
    run = open_bench.dag(f"""
        from airflow.providers.standard.operators.bash import BashOperator as Bash
        with DAG("d", default_args={{"run_as_user": "{pwd.getpwuid(os.getuid()).pw_name}"}}):
            Bash(task_id="unknown", bash_command="echo $((6 * 7))x", run_as_user="no-such-user")
            Bash(task_id="own", bash_command="id -u")
    """)
    unknown = open_bench.do(run, "unknown")

    assert "no such user" in unknown.cause
    assert "42x" not in unknown.text
    assert open_bench.do(run, "own").value == str(os.getuid())
