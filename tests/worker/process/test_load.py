import os
import subprocess

import pytest

from tests.support.waiting import wait_for
from turbofan.worker.process import load
from turbofan.worker.process.start_gate import CORES, wants_cpu


@pytest.fixture(autouse=True)
def all_tasks_are_short(monkeypatch):
    monkeypatch.setattr(load, "SHORT_S", 3600)


def on_every_core(pid):
    tasks = load.Load()
    for number in range(CORES):
        tasks.add(str(number), pid)
    return tasks


def test_the_cores_are_full_only_while_each_has_a_task():
    tasks = on_every_core(os.getpid())
    assert tasks.fills_cores()
    tasks.remove("0")
    assert not tasks.fills_cores()


def test_long_tasks_delay_no_message(monkeypatch):
    monkeypatch.setattr(load, "SHORT_S", 0)
    assert not on_every_core(os.getpid()).fills_cores()


def test_tasks_that_wait_delay_no_message():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as waiting:
        wait_for(lambda: not wants_cpu(waiting.pid), what="the process to wait")
        assert not on_every_core(waiting.pid).fills_cores()
