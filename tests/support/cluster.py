"""Servers and Celery workers that share a database and a broker, but no home."""

import signal
from contextlib import ExitStack, suppress

import psutil
from cryptography.fernet import Fernet

from tests.support.product import Product
from tests.support.waiting import free_port, wait_for
from turbofan.protocol.commands import GetWorkers
from turbofan.scheduler.client import Client
from turbofan.store.cluster import lease

TOKEN = "the-token-of-the-workers"
SHORT_LEASE = {"TURBOFAN_WORKER_LEASE_S": "15"}


class Cluster:
    def __init__(self, folder, database_url, broker_url, env=None):
        self.folder = folder
        self.ports = [free_port(), free_port()]
        self.urls = ",".join(f"http://127.0.0.1:{port}" for port in self.ports)
        self._stack = ExitStack()
        self._count = 0
        self._frozen = []
        self._worker_env = {
            "TURBOFAN_BROKER_URL": broker_url,
            "TURBOFAN_WORKER_TOKEN": TOKEN,
            **(env or {}),
        }
        self._server_env = self._worker_env | {
            "TURBOFAN_DATABASE_URL": database_url,
            "TURBOFAN_EXECUTOR": "celery",
            "TURBOFAN_FERNET_KEY": Fernet.generate_key().decode(),
        }
        self.admin = self._machine("admin", self._server_env)
        """Where the test's own commands run. Its DAG folder is everyone's."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.thaw()
        self._stack.close()

    def serve(self, number=0):
        machine = self.server_machine()
        return machine.serve("--dags", self.admin.dags, port=self.ports[number], dags=False)

    def server_machine(self):
        return self._machine("server", self._server_env)

    def worker_machine(self):
        return self._machine("worker", self._worker_env)

    def work(self, *args, env=None):
        """Start a worker, and return its process once the scheduler knows it."""
        machine = self.worker_machine()
        output = machine.folder / "worker.log"
        with output.open("w") as file:
            process = machine.start(
                "worker", "--server", self.urls, *args, env=env, stdout=file, stderr=file
            )

        def has_joined():
            assert process.poll() is None, output.read_text()
            return any(worker.pid == process.pid for worker in self.call(GetWorkers()))

        wait_for(has_joined, what="the worker to join")
        process.machine = machine
        return process

    def call(self, command):
        return Client(self.admin.database).call(command)

    def leader_pid(self):
        with self.admin.database.read() as connection:
            holder = lease.read(connection).holder
        return holder and holder.process.pid

    def freeze(self, process, *, whole):
        """Stop a command's main process or, as if its machine were paused, all of them."""
        main = psutil.Process(process.pid)
        self._frozen = [main, *main.children(recursive=True)] if whole else [main]
        self._signal_frozen(signal.SIGSTOP)

    def thaw(self):
        self._signal_frozen(signal.SIGCONT)
        self._frozen = []

    def _signal_frozen(self, number):
        for process in self._frozen:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def _machine(self, role, env):
        self._count += 1
        machine = self._stack.enter_context(Product(self.folder / f"{role}{self._count}"))
        machine.env |= env
        return machine
