import subprocess
import sys
from pathlib import Path

import pytest

from turbofan.bridge import patches, testing

PROJECT = Path(__file__).parent / "project"


def python(product, *args, **env):
    return subprocess.run(
        [sys.executable, "-B", *map(str, args)],
        env=product.env | env,
        cwd=product.folder,
        capture_output=True,
        text=True,
        timeout=220,
    )


def test_a_teams_tests_pass_with_no_set_up_and_leave_nothing_behind(product):
    (scratch := product.folder / "tmp").mkdir()
    checks = sorted(PROJECT.glob("tests/*_checks.py"))
    options = ("-c", "/dev/null", "--noconftest", "-p", "no:cacheprovider", "--tb=short")
    done = python(
        product,
        *("-m", "pytest", *checks, *options, "--basetemp", product.folder / "pytest"),
        TMPDIR=str(scratch),
        TURBOFAN_DATABASE_URL="postgresql://127.0.0.1:1/production",
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    assert "19 passed" in done.stdout
    assert not product.home.exists() and not list(scratch.iterdir())
    assert not (product.folder / "airflow" / "airflow.db").exists()


def test_a_dag_file_that_is_run_as_a_script_keeps_its_dialect(product):
    done = python(product, PROJECT / "dags" / "old.py")
    assert "RESULT success 2024-03-02 1 day, 0:00:00" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("environ", "script", "is_wanted"),
    [
        ({"PYTEST_VERSION": "9"}, "", True),
        ({"PYTEST_VERSION": "9", testing.SETTING: "off"}, "", False),
        ({}, "dag.test()", True),
        ({testing.SETTING: "off"}, "dag.test()", False),
        ({}, "from airflow.__main__ import main; main()  # dag.test()", False),
        ({testing.SETTING: "on"}, "", True),
        ({testing.SETTING: "on", patches.MARKER: "1"}, "dag.test()", False),
        ({"PYTHON_OPERATORS_VIRTUAL_ENV_MODE": "1"}, "model.test()", False),
    ],
)
def test_only_a_tests_process_is_changed(environ, script, is_wanted, monkeypatch, tmp_path):
    (tmp_path / "main.py").write_text(script)
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(tmp_path / "main.py"), False)
    for name in ("PYTEST_VERSION", testing.SETTING, patches.MARKER):
        monkeypatch.delenv(name, raising=False)
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    assert testing.is_wanted() is is_wanted
