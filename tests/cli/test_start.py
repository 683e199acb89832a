import subprocess
import sys

SCRIPT = """
import sys
from turbofan.cli import build

for command in ("dags", "tasks", "pools", "variables", "users", "tokens", "audit"):
    build([command])
print(*sys.modules)
"""


def test_the_commands_that_read_the_store_load_no_scheduler_worker_or_web_server():
    loaded = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split()

    slow = ("turbofan.scheduler", "turbofan.worker", "fastapi", "authlib", "airflow")
    assert [name for name in loaded if name.startswith(slow)] == []
