"""The chain and the map on other engines, each in an environment of its own, telemetry off."""

import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.servers import Postgres

HERE = Path(__file__).parent
ENVIRONMENTS = HERE.parent.parent / ".venv-rivals"
REPEATS = 3
DAGSTER_WIDTH = 20
"""It takes over a second for each task."""
RIVALS = {
    # its label, and what a task runs in
    "prefect": ("Prefect {version}", "a thread"),
    "dagster": (f"Dagster {{version}}, {DAGSTER_WIDTH} wide", "its own process"),
    "dbos": ("DBOS {version}, on PostgreSQL", "the caller's process"),
}


def measure(package, width, environments, folder):
    """Its version, the milliseconds of a hop, and the mapped tasks a second."""
    python = _install(package, environments.absolute() / package)
    folder.mkdir()
    (folder / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    env = os.environ | {
        "DO_NOT_TRACK": "1",
        "NO_PROXY": "127.0.0.1",
        "DAGSTER_HOME": str(folder),
        "PREFECT_HOME": str(folder),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
    }
    if package == "dagster":
        width = min(width, DAGSTER_WIDTH)
    out = folder / "result.json"
    command = [python, "-P", HERE / f"on_{package}.py", out, str(width), str(REPEATS)]
    with ExitStack() as stack:
        if package == "dbos":
            env["DATABASE"] = stack.enter_context(Postgres(durable=True)).new_database()
        process = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-5000:]
    result = json.loads(out.read_text())
    assert all(count == 39 for _, count in result["chains"])
    assert all(total == width * (width - 1) // 2 for _, total in result["maps"])
    return {
        "version": result["version"],
        "chain": statistics.median(seconds / 39 * 1000 for seconds, _ in result["chains"]),
        "map": statistics.median(width / seconds for seconds, _ in result["maps"]),
    }


def _install(package, folder):
    python = folder / "bin/python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", package], check=True)
        (folder / "ready").touch()
    return python
