"""Apache Airflow's own services, on loopback, to compare Turbofan with.

with Postgres() as postgres, StockAirflow(folder, postgres.new_database()) as airflow:
    airflow.write("etl.py", source)
    outcomes = run_dags(airflow.api, ["etl"])
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import httpx
from cryptography.fernet import Fernet

from tests.support.waiting import free_port, wait_for

COMMAND = str(Path(sys.executable).with_name("airflow"))
USER = "admin"
PASSWORD = "stock airflow's password"

TUNED = {
    "AIRFLOW__CORE__PARALLELISM": "16",
    "AIRFLOW__CORE__MAX_ACTIVE_TASKS_PER_DAG": "128",
    "AIRFLOW__SCHEDULER__MAX_TIS_PER_QUERY": "16",
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.05",
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
    "AIRFLOW__DATABASE__SQL_ALCHEMY_POOL_PRE_PING": "False",
    "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING",
}
"""The fastest settings that were found for short tasks on two cores."""


class StockAirflow:
    """The scheduler with LocalExecutor, the API server, the DAG processor and the triggerer.

    Turbofan is installed beside Airflow, where it extends the authoring API. That is hidden from
    these processes unless `extended` is set. DAG files that are written before the start are
    found at once, and later ones within five seconds.
    """

    def __init__(self, folder, database_url, env=None, extended=False, triggerer=True):
        self.folder = folder
        self.dags = folder / "dags"
        self.dags.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = None
        self.processes = {}
        self._services = [
            ["api-server", "--host", "127.0.0.1", "--port", str(self.port)],
            ["dag-processor"],
            # The log servers cannot be bound to loopback.
            ["scheduler", "--skip-serve-logs"],
            *([["triggerer", "--skip-serve-logs"]] if triggerer else []),
        ]
        passwords = folder / "passwords.json"
        passwords.write_text(json.dumps({USER: PASSWORD}))
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "TURBOFAN"))},
            "PATH": os.pathsep.join([str(Path(COMMAND).parent), os.environ["PATH"]]),
            "NO_PROXY": "127.0.0.1",
            "AIRFLOW_HOME": str(folder),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
            "AIRFLOW__CORE__FERNET_KEY": Fernet.generate_key().decode(),
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin",
            "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "5",
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database_url.replace(
                "postgresql://", "postgresql+psycopg2://"
            ),
            **(env or {}),
        }
        if not extended:
            self._hide_turbofan()

    def __enter__(self):
        try:
            self.migrate()
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def write(self, name, text):
        path = self.dags / name
        path.write_text(textwrap.dedent(text))
        return path

    def cli(self, *args):
        return subprocess.run(
            [COMMAND, *args], env=self.env, cwd=self.folder, capture_output=True, text=True
        )

    def migrate(self):
        migration = self.cli("db", "migrate")
        assert migration.returncode == 0, migration.stdout + migration.stderr

    def start(self):
        for arguments in self._services:
            with self._output(arguments[0]).open("a") as output:
                self.processes[arguments[0]] = subprocess.Popen(
                    [COMMAND, *arguments],
                    env=self.env,
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        self.api = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        wait_for(self._is_up, timeout=400, what="Airflow to start")
        login = self.api.post("/auth/token", json={"username": USER, "password": PASSWORD})
        self.api.headers["Authorization"] = f"Bearer {login.json()['access_token']}"

    def stop(self):
        # The API server goes last, so that tasks can still report to it.
        while self.processes:
            _, process = self.processes.popitem()
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if self.api:
            self.api.close()

    def _output(self, service):
        return self.folder / f"{service}.log"

    def _is_up(self):
        for service, process in self.processes.items():
            assert process.poll() is None, self._output(service).read_text()
        with suppress(httpx.TransportError):
            health = self.api.get("/api/v2/monitor/health").json()
            services = (name.replace("-", "_") for name in self.processes if name != "api-server")
            return all(health[service]["status"] == "healthy" for service in services)

    def _hide_turbofan(self):
        """Put empty modules ahead of those that Turbofan's entry points name."""
        shadow = self.folder / "shadow"
        for package in ("bridge", "stream"):
            (shadow / "turbofan" / package).mkdir(parents=True, exist_ok=True)
            for name in ("__init__.py", f"{package}/__init__.py", f"{package}/entry.py"):
                (shadow / "turbofan" / name).touch()
        paths = (str(shadow), self.env.get("PYTHONPATH"))
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
