import os
import subprocess
import sys

import pytest

from tests.support.product import COMMAND, RunResult
from tests.support.service import is_alive

DAG = """
import os, subprocess
import psutil
from airflow.sdk import DAG, task

with DAG("d"):
    @task
    def look():
        worker = next(p for p in psutil.Process().parents() if "run" in p.cmdline())
        seen = {}
        for name in ("environ", "mem"):
            try:
                with open(f"/proc/{worker.pid}/{name}", "rb") as file:
                    seen[name] = name == "mem" or b"the-token" in file.read()
            except PermissionError:
                seen[name] = "refused"
        return seen | {"left": subprocess.Popen(["sleep", "600"], start_new_session=True).pid}

    look()
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def test_a_task_can_read_neither_the_environment_nor_the_memory_of_its_worker(product):
    # Root without its capabilities is an ordinary user to the kernel.
    as_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    command = [*as_user, COMMAND, "run", product.write("dag.py", DAG), "--json"]
    environ = product.env | {"TURBOFAN_WORKER_TOKEN": "the-token"}
    ended = subprocess.run(command, env=environ, capture_output=True, text=True)
    seen = RunResult(ended).value("look")
    assert not is_alive(seen.pop("left"))
    assert seen["environ"] in ("refused", False)
    assert seen["mem"] == "refused"


def test_a_key_leaves_the_first_environment_and_still_reaches_the_servers_children():
    program = """
import ctypes, os
from turbofan.procs.concealment import conceal_keys
conceal_keys()
ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # Dumpable again, as it always is to root.
print(b"the-key" in open("/proc/self/environ", "rb").read(), flush=True)
os.system("echo $TURBOFAN_FERNET_KEY")
"""
    environ = os.environ | {"TURBOFAN_FERNET_KEY": "the-key"}
    said = subprocess.check_output([sys.executable, "-c", program], env=environ, text=True)
    assert said.split() == ["False", "the-key"]
