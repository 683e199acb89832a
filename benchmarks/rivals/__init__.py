"""The chain and the map on other engines, each in an environment of its own, telemetry off."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from tests.support.servers import Postgres

HERE = Path(__file__).parent
ENVIRONMENTS = HERE.parent.parent / ".venv-rivals"
DAGSTER_WIDTH = 50
"""It takes over a second for each task."""


def measure(scratch, width, repeats):
    """Rows of engine, isolation, milliseconds a hop and mapped tasks a second."""
    dagster_home = scratch / "dagster"
    dagster_home.mkdir()
    (dagster_home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    prefect = {
        "PREFECT_HOME": str(scratch / "prefect"),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
    }
    with Postgres() as postgres:
        engines = [
            ("prefect", "a thread", width, prefect),
            ("dagster", "its own process", DAGSTER_WIDTH, {"DAGSTER_HOME": str(dagster_home)}),
            ("dbos", "the caller's process", width, {"DATABASE": postgres.new_database()}),
        ]
        return [_row(*engine, scratch, repeats) for engine in engines]


def _row(package, isolation, width, env, scratch, repeats):
    python = _install(package)
    out = scratch / f"{package}.json"
    env = os.environ | env | {"DO_NOT_TRACK": "1", "NO_PROXY": "127.0.0.1"}
    command = [python, "-P", HERE / f"on_{package}.py", out, str(width), str(repeats)]
    process = subprocess.run(command, env=env, cwd=scratch, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-5000:]
    result = json.loads(out.read_text())
    assert all(count == 39 for _, count in result["chains"])
    assert all(total == width * (width - 1) // 2 for _, total in result["maps"])
    return (
        f"{package} {result['version']}, {width:,} wide",
        isolation,
        statistics.median(seconds / 39 * 1000 for seconds, _ in result["chains"]),
        statistics.median(width / seconds for seconds, _ in result["maps"]),
    )


def _install(package):
    folder = ENVIRONMENTS / package
    python = folder / "bin/python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", package], check=True)
        (folder / "ready").touch()
    return python
