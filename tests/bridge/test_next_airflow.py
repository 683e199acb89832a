"""Lists what breaks on the newest Airflow, pre-releases included. Run it with `-m slow -rx`.

Turbofan is pinned to an older release, so what breaks is reported as an expected failure.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]
TESTS = (
    "tests/bridge/test_sdk.py",
    "tests/bridge/parse",
    "tests/bridge/patches",
    "tests/scheduler/sdk/test_fields.py",
    "tests/scheduler/sdk/test_requests.py",
    "tests/worker/test_attempts.py",
)


def install_with_newest_airflow(folder):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [folder / "bin" / "python", "-m", "pip"]
    listing = subprocess.check_output([*pip, "index", "versions", "--pre", "apache-airflow"])
    version = re.search(r"\((.+?)\)", listing.decode())[1]
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    others = [name for name in wanted if not name.startswith("apache-airflow>")]
    for_tests = ["hypothesis", "psycopg[binary]", "pytest", "pytest-timeout"]
    packages = [f"apache-airflow=={version}", *others, *for_tests]
    subprocess.run([*pip, "install", "--quiet", *packages], check=True)
    subprocess.run([*pip, "install", "--quiet", "--no-deps", ROOT], check=True)
    return version


def broken_tests(python, folder):
    report = folder / "report.xml"
    command = [python, "-m", "pytest", "-q", "--tb=line", "--continue-on-collection-errors"]
    command += [f"--junitxml={report}", "-k", "not postgres", *TESTS]
    env = os.environ | {"AIRFLOW_HOME": str(folder / "airflow")}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    cases = list(ElementTree.parse(report).iter("testcase"))
    assert len(cases) > len(TESTS), done.stdout
    return [
        f"{case.get('name')}: {' '.join(problem.get('message', '').split())[:300]}"
        for case in cases
        for problem in (*case.findall("failure"), *case.findall("error"))
    ]


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_nothing_breaks_on_the_newest_airflow(tmp_path):
    version = install_with_newest_airflow(tmp_path / "venv")
    if broken := broken_tests(tmp_path / "venv" / "bin" / "python", tmp_path):
        pytest.xfail("\n".join([f"On Airflow {version}:", *broken]))
