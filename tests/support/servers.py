"""PostgreSQL, PgBouncer, Redis and RabbitMQ of a test's own, each on a free loopback port."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support.waiting import free_port, missing, require_program, wait_for

PASSWORD = "s3cret-of-the-server"


class _Server:
    """Keeps its port and its data through `stop` and `start`."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="turbofan-test-"))
        self.output = self.folder / "output"
        self.process = None

    def __enter__(self):
        try:
            self.create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def create(self):
        pass

    def begin(self):
        """Start without waiting for it to answer."""
        with self.output.open("a") as file:
            self.process = self.launch(stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        return self.process

    def start(self):
        self.begin()

        def is_up():
            assert self.process.poll() is None, self.output.read_text()
            return self.answers()

        wait_for(is_up, timeout=120, what=f"{type(self).__name__} to start")

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)

    def restart(self):
        self.stop()
        self.start()

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Postgres(_Server):
    stop_signal = signal.SIGINT  # "fast" shutdown, which does not wait for clients

    def __init__(self, durable=False):
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        search = os.pathsep.join([*map(str, versions), os.environ["PATH"]])
        self.programs = Path(require_program("initdb", search)).resolve().parent
        self._as_user = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        super().__init__()
        self._durable = durable
        self._numbers = itertools.count()

    def create(self):
        (self.folder / "password").write_text(PASSWORD)
        if self._as_user:
            os.chown(self.folder, self._as_user["user"], self._as_user["group"])
        options = "-D data -U turbofan --pwfile password -A password -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [self.programs / "initdb", *options.split()],
            cwd=self.folder,
            check=True,
            capture_output=True,
            **self._as_user,
        )

    def launch(self, **streams):
        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        options += "" if self._durable else " -c fsync=off"
        command = [self.programs / "postgres", *options.split()]
        return subprocess.Popen(command, cwd=self.folder, **self._as_user, **streams)

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True

    def url(self, database="postgres"):
        return f"postgresql://turbofan:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"store{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        """Its files are cheap to delete now, and slow once they have reached the disk."""
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")


class PgBouncer(_Server):
    """In transaction mode, using its connections in turn, so that state is soon missed."""

    def __init__(self, postgres):
        self._program = require_program("pgbouncer", f"/usr/sbin{os.pathsep}{os.environ['PATH']}")
        super().__init__()
        self._postgres = postgres

    stop_signal = signal.SIGKILL

    def create(self):
        self.folder.chmod(0o755)
        (self.folder / "users").write_text(f'"turbofan" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\n"
            "server_round_robin = 1\nserver_login_retry = 1\nserver_idle_timeout = 5\n"
            "log_connections = 0\nlog_disconnections = 0\n"
        )

    def launch(self, **streams):
        command = [self._program, "pgbouncer.ini"]
        return subprocess.Popen(command, cwd=self.folder, **self._postgres._as_user, **streams)

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")


class Redis(_Server):
    """Saves nothing, so a restart loses every message."""

    def __init__(self):
        self._program = require_program("redis-server")
        super().__init__()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"

    def launch(self, **streams):
        options = f"--bind 127.0.0.1 --port {self.port} --requirepass {PASSWORD}".split()
        return subprocess.Popen([self._program, *options, "--save", ""], cwd=self.folder, **streams)


class Sentinel(_Server):
    """Watches one Redis, under the name `main`. It has the same password."""

    def __init__(self, master):
        super().__init__()
        self._master = master
        self.url = f"sentinel://:{PASSWORD}@127.0.0.1:{self.port}/0"

    def create(self):
        (self.folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\nrequirepass {PASSWORD}\n"
            f"sentinel monitor main 127.0.0.1 {self._master.port} 1\n"
            f"sentinel auth-pass main {PASSWORD}\n"
        )

    def launch(self, **streams):
        command = [self._master._program, "sentinel.conf", "--sentinel"]
        return subprocess.Popen(command, cwd=self.folder, **streams)


class RabbitMQ(_Server):
    def __init__(self):
        # Debian's /usr/sbin/rabbitmq-server is a wrapper that starts the machine's own node.
        search = os.pathsep.join(["/usr/lib/rabbitmq/bin", os.environ["PATH"]])
        self._program = shutil.which("rabbitmq-server", path=search)
        if not self._program:
            missing("rabbitmq-server is not installed")
        super().__init__()
        self.url = f"amqp://turbofan:{PASSWORD}@127.0.0.1:{self.port}//"
        self._epmd_port = free_port()
        self._epmd = None

    def __exit__(self, *_):
        super().__exit__()
        if self._epmd:
            self._epmd.terminate()
            self._epmd.wait(60)

    def create(self):
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
            f"default_user = turbofan\ndefault_pass = {PASSWORD}\n"
        )
        (self.folder / "plugins").write_text("[].")
        # Left to itself, the node would start this name service as a daemon on every address.
        options = ["-address", "127.0.0.1", "-port", str(self._epmd_port)]
        self._epmd = subprocess.Popen([require_program("epmd"), *options])

    def launch(self, **streams):
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_NODENAME": f"test{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "logs"),
        }
        return subprocess.Popen([self._program], cwd=self.folder, env=env, **streams)
