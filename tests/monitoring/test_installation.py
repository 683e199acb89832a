import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.product import PASSWORD
from tests.support.rest import Rest
from tests.support.waiting import wait_for
from turbofan.operations import installation
from turbofan.settings import Settings


def test_settings_are_shown_without_their_secrets(rest):
    assert "letters-only" not in json.dumps(rest.get("config"))
    (section,) = rest.get("config/section/core/option/parallelism")["sections"]
    assert section["options"] == [{"key": "parallelism", "value": "32"}]
    rest.get("config", 404, section="nothing")


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("core", "fernet_key", "hunter2x"),
        ("secrets", "backend_kwargs", '{"x": "hunter2x"}'),
        ("ours", "api_token", "hunter2x"),
        ("ours", "address", "https://user:hunter2x@host/"),
        ("dag_processor", "dag_bundle_config_list", '[{"kwargs": {"x": "hunter2x"}}]'),
    ],
)
def test_a_secret_in_the_settings_file_is_hidden(section, key, value, tmp_path):
    (tmp_path / "airflow.cfg").write_text(f"[{section}]\n{key} = {value}\n")
    settings = Settings.load({"AIRFLOW_HOME": str(tmp_path)})
    assert "hunter2x" not in installation.config_value(settings, section, key)
    assert installation.config_value(settings, section, key, shows_secrets=True) == value


def test_providers_plugins_jobs_and_warnings_are_listed(rest):
    assert "apache-airflow-providers-standard" in rest.column("providers", "package_name")
    wait_for(lambda: "console" in rest.column("plugins", "name"), what="the plugins")
    assert "no licence" in rest.column("plugins/importErrors", "error")[0]
    assert rest.column("jobs", "job_type", order_by="job_type") == [
        "DagProcessorJob",
        "SchedulerJob",
        "TriggererJob",
    ]
    assert rest.column("jobs", "id", hostname="elsewhere") == []
    assert rest.column("dagWarnings", "dag_id") == ["paused"]
    assert rest.column("dagWarnings", "dag_id", dag_id="good") == []


def test_a_favourite_is_one_users_own(rest, watched, server):
    watched.cli("users", "add", "vera", "--role", "viewer", "--password", "a password")
    vera = Rest.log_in(server.url, "vera", "a password")
    vera.post("dags/good/favorite", None, 204)
    assert vera.column("dags", "dag_id", is_favorite=True) == ["good"]
    assert vera.get("dags/good/details")["is_favorite"]
    assert rest.column("dags", "dag_id", is_favorite=True) == []
    vera.post("dags/good/unfavorite", None, 204)
    vera.post("dags/good/unfavorite", None, 409)
    vera.post("dags/nothing/favorite", None, 404)


def test_a_file_is_parsed_on_demand(rest):
    before = rest.get("dags/good")
    rest.call("PUT", f"parseDagFile/{before['file_token']}", status=201)
    wait_for(lambda: rest.get("dags/good")["last_parsed_time"] != before["last_parsed_time"])
    rest.call("PUT", "parseDagFile/nonsense", status=404)


def test_default_connections_leave_those_that_exist(rest):
    rest.post("connections", {"connection_id": "fs_default", "conn_type": "mine"}, 201)
    rest.post("connections/defaults", None, 204)
    assert rest.get("connections/fs_default")["conn_type"] == "mine"
    assert rest.get("connections/aws_default")["conn_type"] == "aws"


@pytest.mark.parametrize(
    ("command", "status", "shown"),
    [
        ("jobs check --local", 0, "1 alive job"),
        ("jobs check --hostname elsewhere", 1, "No SchedulerJob"),
        ("config list --section smtp", 0, "smtp_password = < hidden >"),
        ("assets details --name orders", 0, "orders"),
        pytest.param("config get-value core parallelism", 0, "32", marks=pytest.mark.slow),
        pytest.param("providers list", 0, "providers-standard", marks=pytest.mark.slow),
        pytest.param("info", 0, "SQLite", marks=pytest.mark.slow),
        pytest.param("plugins", 1, "Runbook", marks=pytest.mark.slow),
        pytest.param("assets list", 0, "orders", marks=pytest.mark.slow),
        pytest.param("assets materialize --name orders", 0, "good", marks=pytest.mark.slow),
    ],
)
def test_commands(command, status, shown, rest, watched):
    done = watched.cli(*command.split())
    assert done.returncode == status and shown in done.stdout + done.stderr, done


@pytest.mark.slow
def test_airflowctl(rest, watched, server):
    def ctl(*args):
        # In this mode it keeps its token in a file, and needs no keyring.
        environ = {"AIRFLOW_CLI_DEBUG_MODE": "true", "no_proxy": "127.0.0.1"}
        done = subprocess.run(
            [Path(sys.executable).with_name("airflowctl"), *args],
            env=watched.env | environ | {"AIRFLOW_CLI_ENVIRONMENT": watched.folder.name},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done
        return done.stdout

    ctl("auth", "login", "--api-url", server.url, "--username", "admin", "--password", PASSWORD)
    assert "turbofan-" in ctl("version", "--remote")
    assert "SchedulerJob" in ctl("jobs", "list")
    assert "missing" in ctl("dags", "list-warning")
    assert "providers-standard" in ctl("providers", "list")
    assert "console" in ctl("plugins", "list")
    assert "parallelism" in ctl("config", "list")
