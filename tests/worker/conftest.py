import pytest

from tests.support.worker import Bench


@pytest.fixture(scope="package")
def bench(tmp_path_factory):
    """One worker for all the tests that need no settings of their own."""
    env = {
        "TURBOFAN_KILL_GRACE_S": "2",
        "TURBOFAN_PRELOAD": "configured, heavy, polls, probes, slow, tuned",
        "TURBOFAN_MAX_IDLE_HOSTS": "3",
        "TURBOFAN_DATABASE_URL": "sqlite:///store-credentials",
        "TURBOFAN_ADMIN_PASSWORD": "admin-credentials",
        "TURBOFAN_BROKER_URL": "broker-credentials",
        "TURBOFAN_WORKER_TOKEN": "worker-credentials",
        "TURBOFAN_FERNET_KEY": "fernet-credentials",
        "AIRFLOW__API_AUTH__JWT_SECRET": "jwt-credentials",
        "AIRFLOW_CONN_FROM_ENV": "postgres://user:env%2Fpassword@db/x?api_key=env-api-key",
        "AIRFLOW_CONN_AS_JSON": '{"conn_type": "http", "password": "json-password"}',
        "AIRFLOW_VAR_MY_TOKEN": "env-variable-token",
    }
    folder = tmp_path_factory.mktemp("bench")
    (folder / "site-packages").mkdir()
    with Bench(folder, env | {"PYTHONPATH": str(folder / "site-packages")}) as bench:
        yield bench
