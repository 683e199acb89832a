"""Nothing that a task started outlives it, whichever process is killed."""

import os
import signal
import subprocess
import sys
import uuid

import psutil
import pytest

from tests.support.waiting import wait_for
from tests.support.worker import Bench, is_dead
from turbofan.core.outcomes import Succeeded
from turbofan.procs import orphans
from turbofan.procs.identity import ProcessId
from turbofan.protocol.work import Finish, Gone

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux adopts orphans")

DAG = """
    import subprocess
    {top}
    def scatter(folder):
        # An orphan in a session of its own and with no environment: it bears no mark at all.
        script = "env -i setsid sleep 600 > /dev/null & echo $!"
        orphan = int(subprocess.run(["sh", "-c", script], stdout=subprocess.PIPE).stdout)
        child = subprocess.Popen(["sleep", "600"], start_new_session=True).pid
        Path(folder, "draft").write_text(f"{{os.getpid()}} {{orphan}} {{child}}")
        Path(folder, "draft").rename(Path(folder, "pids"))

    with DAG("d"):
        task(task_id="ends")(scatter)("{folder}")
        task(task_id="stays")(lambda: scatter("{folder}") or time.sleep(600))()
        task(task_id="quiet")(lambda: None)()
"""
UNSHARED = "os.system('true')"


def pids_in(folder):
    wait_for((folder / "pids").exists)
    return [int(pid) for pid in (folder / "pids").read_text().split()]


@pytest.mark.parametrize("top", ["", UNSHARED])
def test_gone_comes_after_the_death_of_descendants_that_left_the_group(bench, tmp_path, top):
    attempt = bench.do(bench.dag(DAG.format(top=top, folder=tmp_path)), "ends")

    assert attempt.outcome == Succeeded()
    assert all(map(is_dead, pids_in(tmp_path)))


def test_one_tasks_end_spares_the_orphans_of_another(bench, tmp_path):
    run = bench.dag(DAG.format(top="", folder=tmp_path))
    stays = bench.start(run, "stays")
    pids = pids_in(tmp_path)
    bench.do(run, "quiet")
    assert not any(map(is_dead, pids))

    os.kill(stays.pid, signal.SIGKILL)
    stays.wait()
    assert all(map(is_dead, pids))


@pytest.mark.parametrize(
    ("victims", "top"),
    [("host", ""), ("zygote", ""), ("zygote host", ""), ("zygote", UNSHARED)],
)
def test_killing_the_workers_processes_loses_the_try_and_nothing_else(
    bench, tmp_path, victims, top
):
    run = bench.dag(DAG.format(top=top, folder=tmp_path))
    attempt = bench.start(run, "stays")
    pids = pids_in(tmp_path)
    targets = {"zygote": bench.zygote_pid, "host": psutil.Process(attempt.pid).ppid()}
    for victim in victims.split():
        os.kill(targets[victim], signal.SIGKILL)

    assert attempt.wait().outcome is None
    assert all(map(is_dead, pids))
    assert bench.do(run, "quiet").outcome == Succeeded()


def test_a_zygote_that_dies_with_an_ended_tasks_orphan_in_its_care_leaves_nothing(bench, tmp_path):
    run = bench.dag(f"""
        import signal, subprocess
        {UNSHARED}
        with DAG("d"):
            @task
            def t():
                child = subprocess.Popen(["sleep", "600"], start_new_session=True)
                Path("{tmp_path}/pids").write_text(str(child.pid))
                os.kill(os.getppid(), signal.SIGSTOP)
            t()
    """)
    zygote = bench.zygote_pid
    attempt = bench.start(run).wait(Finish)
    wait_for(lambda: is_dead(attempt.pid))
    (orphan,) = pids_in(tmp_path)
    assert psutil.Process(orphan).ppid() == zygote
    os.kill(zygote, signal.SIGKILL)

    assert attempt.wait().outcome == Succeeded()
    assert is_dead(orphan)


RELAY = """
import os
from turbofan.procs import orphans

orphans.adopt_orphans()
if not os.fork():
    for _ in range(300):
        if os.fork():
            break
    os._exit(0)
orphans.kill_descendants()
try:
    while os.waitpid(-1, os.WNOHANG)[0]:
        pass
except ChildProcessError:
    print("none is left")
"""


def test_a_descendant_that_forks_and_exits_during_the_search_is_not_missed():
    assert subprocess.check_output([sys.executable, "-c", RELAY]) == b"none is left\n"


def test_killing_idle_processes_costs_no_try(bench, tmp_path):
    run = bench.dag(DAG.format(top="", folder=tmp_path))
    for title in (f"spare {run.source.file}", f"host {run.source.file}"):
        assert bench.do(run, "quiet").outcome == Succeeded()
        (idle,) = wait_for(lambda title=title: bench.processes(title))
        idle.kill()
        wait_for(lambda idle=idle: not idle.is_running())

    assert bench.do(run, "quiet").outcome == Succeeded()


WORKER = """
import sys, time
from pathlib import Path
from tests.support.worker import Bench

bench = Bench(Path(sys.argv[1]), kind=sys.argv[2], lease_s=6)
bench.start(bench.dag(sys.argv[3]), "stays")
time.sleep(600)
"""


@pytest.fixture
def start_worker(tmp_path, pytestconfig):
    started = []

    def start(kind):
        dag = DAG.format(top="", folder=tmp_path)
        command = [sys.executable, "-c", WORKER, tmp_path, kind, dag]
        started.append(subprocess.Popen(command, cwd=pytestconfig.rootpath))
        return started[0], pids_in(tmp_path)

    yield start
    started[0].kill()
    started[0].wait()


@pytest.mark.parametrize("with_zygote", [False, True])
def test_killing_the_worker_leaves_no_process(start_worker, with_zygote):
    worker, pids = start_worker("server")
    (zygote,) = psutil.Process(worker.pid).children()
    pids += [zygote.pid, *(each.pid for each in zygote.children(recursive=True))]
    assert os.getsid(zygote.pid) != os.getsid(worker.pid), "Ctrl-C would reach the tasks"
    if with_zygote:
        worker.send_signal(signal.SIGSTOP)
        zygote.kill()
    worker.kill()

    wait_for(lambda: all(map(is_dead, pids)))


def test_a_frozen_remote_worker_loses_its_tasks_when_its_lease_ends(start_worker):
    worker, pids = start_worker("remote")
    worker.send_signal(signal.SIGSTOP)

    wait_for(lambda: all(map(is_dead, pids)))


def test_a_worker_on_sqlite_keeps_its_tasks_without_contact(tmp_path):
    with Bench(tmp_path, lease_s=0.001) as bench:
        run = bench.dag(DAG.format(top="", folder=tmp_path))
        stays = bench.start(run, "stays")
        pids = pids_in(tmp_path)
        assert bench.do(run, "quiet").outcome == Succeeded()
        assert not stays.heard(Gone)

    assert stays.cause == "the test is over"
    assert all(map(is_dead, pids))


def test_leftovers_are_found_by_their_process_or_their_mark():
    worker_id = uuid.uuid4().hex
    script = "sleep 600 & echo $!; wait"
    claimed = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE)
    below = int(claimed.stdout.readline())
    marked = subprocess.Popen(["sleep", "600"], env=os.environ | {orphans.WORKER_MARK: worker_id})
    other = subprocess.Popen(["sleep", "600"], env=os.environ | {orphans.WORKER_MARK: "another"})
    same = ProcessId.of(other.pid)
    earlier_owner = ProcessId(same.hostname, same.pid, "long ago", same.machine)

    with claimed, marked, other:
        orphans.kill_leftovers(worker_id, [ProcessId.of(claimed.pid), earlier_owner])
        survivors = [p for p in (claimed.pid, below, marked.pid, other.pid) if not is_dead(p)]
        other.kill()

    assert survivors == [other.pid]
