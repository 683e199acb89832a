"""What a worker tells the scheduler about an attempt, for each way in which a task can end."""

import os
import signal
from datetime import UTC, datetime

import pytest

from tests.support.waiting import wait_for
from turbofan.core.outcomes import Deferred, Failed, Rescheduled, Skipped, Succeeded
from turbofan.errors import Invalid, Unavailable
from turbofan.protocol.work import Claim, Finish, Gone, Kill, Request, Started


def one_task(bench, body, arguments=""):
    lines = "\n".join(f"        {line}" for line in body.strip().splitlines())
    return bench.dag(
        f'with DAG("d"):\n    @task({arguments})\n    def t(ti=None):\n{lines}\n    t()'
    )


def test_an_attempt_is_claimed_then_finished_then_gone(bench):
    attempt = bench.do(one_task(bench, "return os.getpid(), os.getpgrp()"))

    kinds = [type(m) for m in attempt.messages if not isinstance(m, Request)]
    assert kinds == [Claim, Started, Finish, Gone]
    assert attempt.value["__data__"] == [attempt.pid, attempt.pid]


def test_a_stale_claim_runs_nothing_and_leaves_the_log_alone(bench, tmp_path):
    attempt = bench.do(one_task(bench, f"Path('{tmp_path}/ran').touch()"), stale=True)

    assert [type(m) for m in attempt.messages] == [Claim, Gone]
    assert not (tmp_path / "ran").exists()
    assert not attempt.log_file.exists()


def test_a_start_that_comes_twice_runs_once(bench, tmp_path):
    run = one_task(bench, f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.02)")
    attempt = bench.start(run)
    bench.order(attempt.order)
    attempt.wait(Started)
    bench.order(attempt.order)
    (tmp_path / "go").touch()

    assert sum(isinstance(m, Claim) for m in attempt.wait().messages) == 1


def test_each_ending_of_the_sdk_becomes_its_outcome(bench):
    run = bench.dag("""
        from datetime import UTC, datetime, timedelta
        from airflow.sdk import BaseOperator
        from airflow.sdk.exceptions import AirflowRescheduleException, AirflowSkipException
        from airflow.providers.standard.triggers.file import FileTrigger

        class Does(BaseOperator):
            def execute(self, context):
                if self.task_id == "defers":
                    timeout = timedelta(seconds=90)
                    self.defer(trigger=FileTrigger("f"), method_name="done", timeout=timeout)
                raise {
                    "fails": ValueError("no"),
                    "skips": AirflowSkipException(),
                    "waits": AirflowRescheduleException(datetime(2040, 1, 1, tzinfo=UTC)),
                }[self.task_id]

        with DAG("d"):
            for name in ("fails", "skips", "waits", "defers"):
                Does(task_id=name)
    """)
    assert bench.do(run, "fails").outcome == Failed(cause="ValueError: no")
    assert bench.do(run, "skips").outcome == Skipped()
    assert bench.do(run, "waits").outcome == Rescheduled(datetime(2040, 1, 1, tzinfo=UTC))
    deferred = bench.do(run, "defers").outcome
    assert isinstance(deferred, Deferred)
    assert (deferred.trigger.next_method, deferred.trigger.timeout_s) == ("done", 90)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os._exit(0)", "exited with code 0"),
        ("os._exit(3)", "exited with code 3"),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL"),
    ],
)
def test_a_process_that_dies_is_gone_with_the_cause_and_its_last_words(bench, code, cause):
    attempt = bench.do(one_task(bench, f"os.write(1, b'last words')\n{code}"))

    assert attempt.outcome is None
    assert cause in attempt.cause
    assert "last words" in attempt.text
    assert cause in attempt.log[-1]["event"]


KILLABLE = """
    from airflow.sdk import BaseOperator

    class Sleeps(BaseOperator):
        def execute(self, context):
            try:
                print("asleep")
                time.sleep(600)
            finally:
                print("cleaned up")

        def on_kill(self):
            print("on_kill ran")

    with DAG("d"):
        Sleeps(task_id="t", on_failure_callback=lambda _: print("callback ran"))
"""


def asleep(attempt):
    wait_for(lambda: "asleep" in attempt.text)
    return attempt


def test_a_kill_calls_on_kill_and_unwinds_the_task_without_reporting(bench):
    attempt = asleep(bench.start(bench.dag(KILLABLE)))
    bench.order(Kill(attempt.id, "it was cleared"))

    assert attempt.wait().cause == "it was cleared"
    assert attempt.outcome is None
    assert attempt.text.index("on_kill ran") < attempt.text.index("cleaned up")
    assert "callback ran" not in attempt.text


def test_a_sigterm_from_outside_is_a_failed_try(bench):
    attempt = asleep(bench.start(bench.dag(KILLABLE)))
    os.kill(attempt.pid, signal.SIGTERM)

    assert isinstance(attempt.wait().outcome, Failed)
    assert "on_kill ran" in attempt.text
    assert "callback ran" in attempt.text


@pytest.mark.parametrize("caller", ["terminate_forks()", "pool.submit(terminate_forks).result()"])
def test_a_tasks_fork_dies_of_sigterm_even_when_just_born_or_busy_in_c(bench, caller):
    run = bench.dag(f"""
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor

        def terminate_forks():
            forks = multiprocessing.get_context("fork")
            busy = forks.Event()

            def never_checks_signals():
                busy.set()
                sum(range(10**12))

            codes = []
            for begun in (busy.wait, lambda: None):
                fork = forks.Process(target=never_checks_signals, daemon=True)
                fork.start()
                begun()
                fork.terminate()
                fork.join(10)
                codes.append(fork.exitcode)
                fork.kill()
            return codes

        with DAG("d"):
            @task
            def t():
                with ThreadPoolExecutor() as pool:
                    return {caller}
            t()
    """)
    assert bench.do(run).value == [-signal.SIGTERM] * 2


def test_a_fork_keeps_the_sigterm_handler_and_mask_that_the_task_chose(bench):
    body = """
import signal
signal.signal(15, lambda *_: os._exit(7))
signal.pthread_sigmask(signal.SIG_BLOCK, [15])
if not (fork := os.fork()):
    if 15 in signal.pthread_sigmask(signal.SIG_UNBLOCK, [15]):
        signal.raise_signal(15)
    os._exit(0)
code = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
return [code, 15 in signal.pthread_sigmask(signal.SIG_BLOCK, [])]
"""
    assert bench.do(one_task(bench, body)).value == [7, True]


def test_a_task_that_has_forked_still_unwinds_on_sigterm(bench):
    forks = 'os.fork() or os._exit(0); print("asleep")'
    attempt = asleep(bench.start(bench.dag(KILLABLE.replace('print("asleep")', forks))))
    bench.order(Kill(attempt.id, "it was cleared"))

    assert attempt.wait().text.index("on_kill ran") < attempt.text.index("cleaned up")


def test_a_task_that_ignores_sigterm_is_killed_after_the_grace(bench):
    body = "import signal\nsignal.signal(15, signal.SIG_IGN)\nprint('asleep')\ntime.sleep(600)"
    attempt = asleep(bench.start(one_task(bench, body)))
    bench.order(Kill(attempt.id, "cancelled"))

    assert attempt.wait().cause == "cancelled"


def test_a_killed_task_cannot_turn_its_end_into_a_success(bench):
    body = "try:\n    print('asleep')\n    time.sleep(600)\nexcept BaseException:\n    pass"
    attempt = asleep(bench.start(one_task(bench, body)))
    bench.order(Kill(attempt.id, "cancelled"))

    assert attempt.wait().outcome is None


def test_a_kill_during_the_parse_ends_it_and_claims_nothing(bench, tmp_path):
    attempt = bench.start(bench.dag(f"Path('{tmp_path}/parsing').touch(); time.sleep(600)"))
    wait_for((tmp_path / "parsing").exists)
    bench.order(Kill(attempt.id, "cancelled"))

    assert [type(m) for m in attempt.wait().messages] == [Gone]
    wait_for(lambda: not bench.processes(f"host {attempt.order.source.file}"))


def test_a_refused_return_value_fails_the_task(bench, monkeypatch):
    def refuse(body):
        raise Invalid("This XCom is too large.")

    monkeypatch.setitem(bench.answers, "SetXCom", refuse)
    hooks = (
        "on_success_callback=lambda _: print('hurray'), on_failure_callback=lambda _: print('alas')"
    )
    attempt = bench.do(one_task(bench, "return 1", hooks))

    assert isinstance(attempt.outcome, Failed)
    assert ("alas" in attempt.text, "hurray" in attempt.text) == (True, False)
    assert "This XCom is too large." in attempt.text


def test_a_variable_that_cannot_be_read_does_not_become_its_default(bench, monkeypatch):
    def refuse(body):
        raise Unavailable("The key does not decrypt it.")

    monkeypatch.setitem(bench.answers, "GetVariable", refuse)
    body = "from airflow.sdk import Variable\nreturn Variable.get('mode', default='wrong')"
    attempt = bench.do(one_task(bench, body))

    assert isinstance(attempt.outcome, Failed)
    assert "The key does not decrypt it." in attempt.text


def test_an_oversized_request_is_refused_before_it_is_sent(bench):
    attempt = bench.do(one_task(bench, "ti.xcom_push('big', 'x' * 135_000_000)"))

    assert isinstance(attempt.outcome, Failed)
    assert "the limit is 134,217,728" in attempt.text
    assert all(m.body["type"] != "SetXCom" for m in attempt.messages if isinstance(m, Request))


def test_requests_from_threads_loops_forks_and_signals_get_their_own_replies(bench, monkeypatch):
    monkeypatch.setitem(bench.answers, "Echo", lambda body: {"n": body["n"]})
    run = bench.dag("""
        import asyncio, multiprocessing, signal
        from concurrent.futures import ThreadPoolExecutor
        from airflow.sdk.execution_time.task_runner import SUPERVISOR_COMMS as comms

        def echo(n):
            return comms.send({"type": "Echo", "n": n})["n"]

        async def mixed(n):
            pending = asyncio.gather(*(comms.asend({"type": "Echo", "n": i}) for i in range(20)))
            await asyncio.sleep(0)
            assert echo(n) == n
            assert [reply["n"] for reply in await pending] == list(range(20))
            return n

        with DAG("d"):
            @task
            def t():
                numbers, interrupted = list(range(40)), []
                signal.signal(signal.SIGALRM, lambda *_: interrupted.append(echo(-1)))
                for n in numbers:
                    signal.setitimer(signal.ITIMER_REAL, 0.00002 * (n + 1))
                    assert echo(n) == n
                    while len(interrupted) <= n:
                        time.sleep(0.001)
                assert set(interrupted) == {-1}
                with multiprocessing.get_context("fork").Pool(3) as pool:
                    assert pool.map(echo, numbers, 1) == numbers
                with ThreadPoolExecutor(4) as pool:
                    return list(pool.map(lambda n: asyncio.run(mixed(n)), range(6)))
            t()
    """)
    assert bench.do(run).value == list(range(6))


def test_an_external_python_reads_variables_and_logs_through_the_worker(bench):
    bench.variables["outside_token"] = "seen-from-outside"
    run = bench.dag("""
        with DAG("d"):
            @task.external_python(python=sys.executable, expect_airflow=False)
            def t():
                import logging
                from airflow.sdk import Variable
                logging.getLogger("outside").warning("got %s", Variable.get("outside_token"))
                return len(Variable.get("outside_token"))
            t()
    """)
    attempt = bench.do(run)

    assert attempt.value == len("seen-from-outside")
    assert "got ***" in attempt.text


def test_tasks_get_none_of_the_servers_keys(bench):
    body = """
import subprocess
inherited = subprocess.check_output(["env"], text=True)
own, parents = (Path(f"/proc/{pid}/environ") for pid in ("self", os.getppid()))
first = own.read_text() + parents.read_text() if own.exists() else ""
return "credentials" in str(os.environ) + inherited + first, "TURBOFAN_HOME" in inherited
"""
    assert bench.do(one_task(bench, body)).value["__data__"] == [False, True]


def test_airflow_gets_no_database_no_files_no_examples_and_no_dns(bench):
    run = bench.dag("""
        events = []
        sys.addaudithook(lambda event, _: events.append(event))
        with DAG("d"):
            @task
            def t():
                from airflow.sdk.listener import get_listener_manager
                from airflow.utils.session import create_session
                try:
                    with create_session():
                        return "opened"
                except RuntimeError:
                    suspects = [e for e in events if e.startswith(("sqlite3", "socket.get"))]
                    return [sorted(set(suspects)), get_listener_manager().has_listeners]
            t()
    """)
    assert bench.do(run).value == [["socket.gethostname"], False]
    assert not (bench.folder / "airflow").exists()


def test_tasks_that_sleep_all_run_at_once(bench, tmp_path):
    body = f"""
Path("{tmp_path}", str(os.getpid())).touch()
while len(os.listdir("{tmp_path}")) < 12:
    time.sleep(0.1)
"""
    run = one_task(bench, body)
    attempts = [bench.start(run) for _ in range(12)]

    assert all(attempt.wait().outcome == Succeeded() for attempt in attempts)


def test_a_secret_in_a_map_index_label_is_masked(bench):
    body = "from airflow.sdk.log import mask_secret\nmask_secret('s3cr3t-value')"
    attempt = bench.do(one_task(bench, body, "map_index_template='for s3cr3t-value'"))

    assert attempt.heard(Finish).rendered_map_index == "for ***"
