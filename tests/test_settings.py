import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import turbofan
from turbofan.airflow_settings import acts
from turbofan.errors import Unavailable
from turbofan.processor import unsupported
from turbofan.settings import OLD_NAMES, Settings
from turbofan.worker.process.zygote import Zygote


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://host/name", True),
        (" postgresql://host/name\n", True),
        ("Postgres+psycopg2://host/name", True),
        ("sqlite:////postgres.db", False),
        (" ", False),
    ],
)
def test_the_database_url_says_whether_the_store_is_postgres(url, expected):
    settings = Settings.load({"TURBOFAN_DATABASE_URL": url})
    assert settings.uses_postgres is expected
    assert settings.database_url == url.strip()


def with_file(tmp_path, text, **environ):
    (tmp_path / "airflow.cfg").write_text(text)
    return Settings.load({"AIRFLOW_HOME": str(tmp_path), "TURBOFAN_HOME": str(tmp_path), **environ})


@pytest.mark.parametrize(
    ("written", "read"), [("a%%20b", "a%20b"), ("%(other)s/x", "7/x"), ("100% so", "100% so")]
)
def test_percent_signs_mean_what_they_do_in_airflow(tmp_path, written, read):
    config = with_file(tmp_path, f"[api]\nother = 7\nbase_url = {written}").airflow
    assert config.get("api", "base_url") == read


def test_an_old_name_counts_and_the_environment_still_beats_the_file(tmp_path):
    old = "[webserver]\nbase_url = old\n"
    both = f"{old}[api]\nbase_url = new"
    assert with_file(tmp_path, old).airflow.get("api", "base_url") == "old"
    assert with_file(tmp_path, both).airflow.get("api", "base_url") == "new"
    config = with_file(tmp_path, both, AIRFLOW__WEBSERVER__BASE_URL="variable").airflow
    assert config.get("api", "base_url") == "variable"


def test_every_setting_that_the_source_reads_is_known_to_act_also_by_its_old_name():
    from airflow.configuration import AirflowConfigParser

    reading = re.compile(r'(?:airflow|config|conf)\.\w+\(\s*"(\w+)",\s*"(\w+)"')
    files = Path(turbofan.__file__).parent.rglob("*.py")
    read = {name for file in files for name in reading.findall(file.read_text())}
    assert len(read) > 30
    read |= unsupported.SETTINGS.keys()
    assert {name for name in read if not acts(*name)} <= {
        *unsupported.SETTINGS,
        ("core", "executor"),
    }
    renamed = AirflowConfigParser.deprecated_options
    assert {name: renamed[name][:2] for name in read & renamed.keys()} == OLD_NAMES


def test_settings_without_effect_are_named_unless_they_repeat_the_default(tmp_path):
    text = """
        [core]
        parallelism = 4
        dag_concurrency = 9
        [scheduler]
        scheduler_heartbeat_sec = 5
        max_tis_per_query = 3
        dag_dir_list_interval = 9
        [smtp]
        smtp_host = mail
        [our_team]
        region = north
    """
    settings = with_file(tmp_path, text, AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_CMD="false")
    assert [entry.name for entry in unsupported.in_settings(settings)] == [
        "[core] dag_concurrency",
        "[database] sql_alchemy_conn_cmd",
        "[scheduler] max_tis_per_query",
    ]


def test_a_file_that_airflow_has_just_generated_has_nothing_to_name(tmp_path):
    env = {"AIRFLOW_HOME": str(tmp_path), "TURBOFAN_EXECUTOR": "celery"}
    script = "import airflow.configuration as c; c.write_default_airflow_configuration_if_needed()"
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert "[aws_ecs_executor]" in (tmp_path / "airflow.cfg").read_text()
    assert list(unsupported.in_settings(Settings.load(env))) == []

    env |= {"AIRFLOW__CORE__FERNET_KEY": "ours", "AIRFLOW__AWS_ECS_EXECUTOR__CONN_ID": "ours"}
    named = [entry.name for entry in unsupported.in_settings(Settings.load(env))]
    assert named == ["[aws_ecs_executor] conn_id", "[core] fernet_key"]


def import_airflow(settings):
    async def main():
        zygote = Zygote(settings)
        try:
            return (await zygote.process()).is_alive
        finally:
            await zygote.close()

    return asyncio.run(main())


def test_commands_for_the_secrets_of_airflows_own_servers_may_fail(tmp_path):
    text = """
        [database]
        sql_alchemy_conn_cmd = false
        sql_alchemy_conn_async_cmd = false
        [core]
        fernet_key_cmd = false
        [api]
        secret_key_cmd = false
        [api_auth]
        jwt_secret_cmd = false
    """
    assert import_airflow(with_file(tmp_path, text, PATH=os.environ["PATH"]))


def test_a_failure_to_import_airflow_is_quoted_whole(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/airflow_local_settings.py").write_text(r"raise OSError('no\nvault\n\n')")
    with pytest.raises(Unavailable, match=r"cannot be imported: OSError: no vault\. Check"):
        import_airflow(with_file(tmp_path, ""))
