"""A process that dies before it has begun its task costs no try.

A killed process takes a while to die, and looks alive meanwhile. Stopping it makes that while last.
"""

import os
import signal
import sys

import psutil
import pytest

from tests.support.waiting import wait_for
from tests.support.worker import is_dead
from turbofan.protocol.work import Started

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes by their titles")

DAG = 'with DAG("d"): task(task_id="t")(lambda: os.getpid())()'


def spare_of(bench, run):
    bench.do(run)
    return wait_for(lambda: bench.processes(f"spare {run.source.file}"))[0]


@pytest.mark.parametrize("victim", ["spare", "host"])
def test_a_job_that_a_dying_process_never_read_goes_to_another(bench, victim):
    run = bench.dag(DAG)
    spare = spare_of(bench, run)
    spare.suspend()
    attempt = bench.start(run).wait(Started)
    assert attempt.pid == spare.pid
    (spare if victim == "spare" else spare.parent()).kill()

    assert attempt.wait().value == attempt.pid != spare.pid


def test_no_task_starts_under_a_host_that_has_yet_to_follow_its_dead_zygote(bench):
    run = bench.dag(DAG)
    spare = spare_of(bench, run)
    zygote = bench.call(bench.zygote.process())
    psutil.Process(spare.ppid()).suspend()
    os.kill(zygote.pid, signal.SIGKILL)
    wait_for(lambda: not zygote.is_alive)

    assert bench.do(run).value != spare.pid
    assert is_dead(spare.pid)
