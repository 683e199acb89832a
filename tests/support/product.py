"""Drives the installed `turbofan` command as a user would."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import httpx

from tests.support.waiting import free_port, wait_for
from turbofan.cli.store import call_own_scheduler
from turbofan.scheduler.client import Client
from turbofan.settings import Settings
from turbofan.store.database import Database

COMMAND = str(Path(sys.executable).with_name("turbofan"))
PASSWORD = "correct horse battery"
# Airflow behaves differently when it sees that pytest is running.
NOT_INHERITED = ("AIRFLOW", "TURBOFAN", "PYTEST_VERSION")


class RunResult:
    """The outcome of `turbofan run --json`."""

    def __init__(self, process):
        self.process = process
        assert process.returncode in (0, 1) and process.stdout, process.stderr
        self.document = json.loads(process.stdout)
        self.state = self.document["state"]
        self.tasks = self.document["tasks"]

    def task(self, task_id, map_index=-1):
        return next(t for t in self.tasks if (t["task_id"], t["map_index"]) == (task_id, map_index))

    def value(self, task_id, map_index=-1):
        task = self.task(task_id, map_index)
        assert task["state"] == "success", task["log_file"] and Path(task["log_file"]).read_text()
        return task.get("return_value")

    def log(self, task_id, map_index=-1):
        text = Path(self.task(task_id, map_index)["log_file"]).read_text()
        return [json.loads(line) for line in text.splitlines()]


class Server:
    """A running `turbofan serve`."""

    def __init__(self, process, url, output):
        self.process = process
        self.url = url
        self.output = output

    def is_up(self):
        assert self.process.poll() is None, self.output.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/api/v2/monitor/health", trust_env=False).is_success

    @cached_property
    def api(self):
        """An HTTP client that is logged in as the admin."""
        client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        reply = client.post("/auth/token", json={"username": "admin", "password": PASSWORD})
        client.headers["Authorization"] = f"Bearer {reply.json()['access_token']}"
        return client

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


class Product:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.dags = folder / "dags"
        self.dags.mkdir(parents=True, exist_ok=True)
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(NOT_INHERITED)},
            "TURBOFAN_HOME": str(self.home),
            "TURBOFAN_ADMIN_PASSWORD": PASSWORD,
            "TURBOFAN_SHUTDOWN_GRACE_S": "1",
            "AIRFLOW_HOME": str(folder / "airflow"),
        }
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
        if "database" in vars(self):
            self.database.close()

    @cached_property
    def database(self):
        return Database(Settings.load(self.env))

    def call(self, command):
        """Send a command to the scheduler, as the CLI and the API do."""
        return Client(self.database, call_own_scheduler).call(command)

    def write(self, name, text):
        """Put a file in the DAG folder, whole or not at all."""
        path = self.dags / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.folder / "draft"
        draft.write_text(textwrap.dedent(text))
        return draft.replace(path)

    def cli(self, *args, env=None, input=None, timeout=180):
        return subprocess.run(
            [COMMAND, *map(str, args)],
            env=self.env | (env or {}),
            cwd=self.folder,
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def start(self, *args, env=None, **options):
        """Start the command in the background. It is ended with the test."""
        process = subprocess.Popen(
            [COMMAND, *map(str, args)],
            env=self.env | (env or {}),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            text=True,
            **options,
        )
        self._processes.append(process)
        return process

    def run(self, dag, *args, env=None):
        """Run a DAG, given as a path or as source code."""
        path = dag if isinstance(dag, Path) else self.write("dag.py", dag)
        return RunResult(self.cli("run", path, *args, "--json", env=env))

    def serve(self, *args, env=None, port=None, dags=True):
        port = port or free_port()
        output = self.folder / f"serve-{len(self._processes)}.log"
        args = (*args, "--dags", self.dags) if dags else args
        with output.open("w") as file:
            process = self.start("serve", "--port", port, *args, env=env, stdout=file, stderr=file)
        server = Server(process, f"http://127.0.0.1:{port}", output)
        wait_for(server.is_up, what="the server to start")
        return server
