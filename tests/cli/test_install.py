"""The example runs from an installed package, far from the checkout, and under a server."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import Commands
from tests.support.waiting import require_program, wait_for

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def wheel(folder):
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
    subprocess.run(command, check=True)
    return next(folder.glob("turbofan-*.whl"))


def last_commit(folder):
    require_program("git")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("package", [wheel, last_commit])
def test_the_example_runs_from_a_fresh_install(product, package):
    folder = product.folder
    python = folder / "venv" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    install = [python, "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, package(folder)], check=True, cwd=folder)
    example = shutil.copy(ROOT / "examples" / "orders_pipeline.py", product.dags)

    def output(*command):
        return subprocess.check_output(command, env=product.env, cwd=folder, text=True)

    run = output(python.with_name("turbofan"), "run", example, "--pool", "orders_api=16", "--json")
    report = next(t for t in json.loads(run)["tasks"] if t["task_id"] == "load_and_report")
    assert sum(region["orders"] for region in report["return_value"].values()) == 5000
    assert "orders_pipeline" in output(python, "-m", "turbofan", "dags", "list", "--all")
    assert str(folder) in output(python, "-c", "import turbofan; print(turbofan.__file__)")


def test_the_example_runs_when_triggered_under_a_server(product):
    turbofan = Commands(product)
    product.serve("--dags", ROOT / "examples", dags=False)
    turbofan("pools", "set", "orders_api", 16)
    wait_for(lambda: "orders_pipeline" in turbofan("dags", "list"))
    turbofan("dags", "unpause", "orders_pipeline")
    turbofan("dags", "trigger", "orders_pipeline", "--run-id", "r")
    state = ("dags", "state", "orders_pipeline", "r")
    wait_for(lambda: turbofan(*state).strip() in ("success", "failed"), timeout=180)
    assert "2,143 orders" in turbofan("tasks", "logs", "orders_pipeline", "load_and_report", "r")


@pytest.mark.timeout(3600)
def test_the_constraints_allow_recent_releases_of_the_common_providers():
    least = {"amazon": 9, "cncf-kubernetes": 10, "databricks": 7, "google": 22, "snowflake": 6}
    providers = [f"apache-airflow-providers-{name}>={major}" for name, major in least.items()]
    options = ["--quiet", "--dry-run", "-c", ROOT / "constraints.txt"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *providers], check=True)
