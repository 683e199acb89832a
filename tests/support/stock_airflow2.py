"""Apache Airflow 2's scheduler and web server, on loopback and SQLite.

It cannot share an environment with Airflow 3, so it is installed in one of its own, which takes
minutes. To keep that environment between test runs, name a folder for it in `AIRFLOW2_VENV`.
"""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.stock_airflow import PASSWORD, USER
from tests.support.waiting import free_port, wait_for

# Airflow 2 sets an attribute on its Fernet, which later releases of cryptography do not allow.
REQUIREMENTS = ("apache-airflow==2.11.2", "cryptography<46", "psycopg2-binary")


def install(venv):
    """The `airflow` command of this environment, which is made if it is not there."""
    command = venv / "bin" / "airflow"
    if not command.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin" / "pip", "install", "--quiet", *REQUIREMENTS], check=True)
    return command


class StockAirflow2:
    def __init__(self, folder, dag_file, env=None):
        self.folder = folder
        (folder / "dags").mkdir()
        (folder / "dags" / "d.py").write_text(textwrap.dedent(dag_file))
        self._command = install(Path(os.environ.get("AIRFLOW2_VENV") or folder / "venv"))
        self._port = free_port()
        self._processes = {}
        url = f"http://127.0.0.1:{self._port}"
        self.api = httpx.Client(base_url=url, auth=(USER, PASSWORD), timeout=120, trust_env=False)
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "TURBOFAN"))},
            "PATH": os.pathsep.join([str(self._command.parent), os.environ["PATH"]]),
            "AIRFLOW_HOME": str(folder),
            "AIRFLOW__API__AUTH_BACKENDS": "airflow.api.auth.backend.basic_auth",
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__WEBSERVER__WEB_SERVER_MASTER_TIMEOUT": "400",
            "AIRFLOW__WEBSERVER__WEB_SERVER_WORKER_TIMEOUT": "400",
            **(env or {}),
        }

    def __enter__(self):
        try:
            self.cli("db", "migrate")
            names = ("-f", USER, "-l", USER, "-e", "admin@example.com")
            self.cli("users", "create", "-r", "Admin", "-u", USER, "-p", PASSWORD, *names)
            self._start("webserver", "-H", "127.0.0.1", "-p", str(self._port), "-w", "1")
            # The log server cannot be bound to loopback.
            self._start("scheduler", "--skip-serve-logs")
            wait_for(self._has_dags, timeout=600, what="Airflow 2 to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self.api.close()

    def call(self, method, path, body=None):
        reply = self.api.request(method, f"/api/v1{path}", json=body)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json()

    def cli(self, *args):
        done = subprocess.run(
            [self._command, *args], env=self.env, cwd=self.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _start(self, service, *args):
        with (self.folder / f"{service}.log").open("a") as output:
            self._processes[service] = subprocess.Popen(
                [self._command, service, *args],
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _has_dags(self):
        for service, process in self._processes.items():
            assert process.poll() is None, (self.folder / f"{service}.log").read_text()
        with suppress(httpx.TransportError):
            return self.call("GET", "/dags")["dags"]
