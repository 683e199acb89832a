"""No process is forked for a parse that nothing else will need."""

import signal

from tests.support.worker import is_dead, title_of
from turbofan.core.versions import digest
from turbofan.protocol import work

DAG = """
import signal, subprocess
parse = time.time_ns()
with DAG("d"):
    @task
    def t():
        left = subprocess.Popen(["sleep", "600"], start_new_session=True).pid
        is_host = os.getppid() == ZYGOTE
        handler = int(signal.getsignal(signal.SIGCHLD))
        return {"is_host": is_host, "parse": parse, "left": left, "handler": handler}
    t()
    task(lambda: time.sleep(600), task_id="waits")()
"""


def run_of(bench, more=""):
    return bench.dag(DAG.replace("ZYGOTE", str(bench.zygote_pid)) + more)


def processes_of(bench, run):
    return [title_of(each) for each in bench.processes() if run.source.file in title_of(each)]


def test_a_host_becomes_its_only_task_and_leaves_nothing(bench):
    run = run_of(bench)
    only = bench.do(run, is_last=True, check_graph=True)

    assert only.value["is_host"]
    assert only.value["handler"] == signal.SIG_DFL
    assert only.heard(work.CheckGraph).file.dags[0].dag_id == "d"
    assert is_dead(only.value["left"])
    assert processes_of(bench, run) == []


def test_a_graph_is_sent_only_if_it_is_not_the_runs(bench):
    run = run_of(bench)
    served = bench.parse(run).file
    same = bench.do(run, check_graph=True, digest=digest(*served.dags, served.code))
    other = bench.do(run, check_graph=True, digest=digest(*served.dags, "older code"))

    assert same.heard(work.CheckGraph).file is None
    assert other.heard(work.CheckGraph).file.dags == served.dags


def test_attempts_that_follow_after_all_get_a_new_parse_and_share_it(bench):
    run = run_of(bench)
    waiting = bench.start(run, "waits", is_last=True).wait(work.Claim)
    first, second = bench.do(run).value, bench.do(run).value
    bench.order(work.Kill(waiting.id, "it was cleared"))

    assert first["parse"] == second["parse"]
    assert waiting.wait().cause == "it was cleared"


def test_no_spare_is_forked_after_the_last_task(bench):
    run = run_of(bench)
    first, last = bench.do(run).value, bench.do(run, is_last=True).value

    assert last["parse"] == first["parse"]
    assert not last["is_host"]
    assert [title.split()[1] for title in processes_of(bench, run)] == ["host"]


def test_a_file_of_several_dags_keeps_its_parse_for_the_others(bench):
    run = run_of(bench, "with DAG('other'): task(lambda: 1, task_id='t')()")

    assert bench.do(run, is_last=True).value["parse"] == bench.do(run).value["parse"]
