"""A real git repository, served over HTTP on loopback with a password."""

import base64
import json
import subprocess
import textwrap
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import require_program

USER, TOKEN = "deploy-bot", "ghp-very-secret-token"


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        remote = self.server.remote
        expected = base64.b64encode(f"{USER}:{TOKEN}".encode()).decode()
        if remote.is_down:
            self.send_error(503)
        elif self.headers["Authorization"] != f"Basic {expected}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()
        else:
            if "info/refs" in self.path:
                remote.fetches += 1
                time.sleep(remote.delay_s)
            super().do_GET()

    def log_message(self, *_):
        pass


class GitRemote:
    def __init__(self, folder):
        require_program("git")
        self.folder = folder
        self.is_down = False
        self.delay_s = 0
        self.fetches = 0
        folder.mkdir()
        self._git("init", "--initial-branch=main")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self._server.remote = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/.git"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def commit(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(textwrap.dedent(text))
        self._git("add", ".")
        self._git("commit", "--message=Change", "--no-gpg-sign")
        self._git("update-server-info")
        return self._git("rev-parse", "HEAD")

    def bundle_settings(self, **kwargs):
        """The environment that makes this the bundle `repo`."""
        bundle = {
            "name": "repo",
            "classpath": "airflow.providers.git.bundles.git.GitDagBundle",
            "kwargs": {"tracking_ref": "main", **kwargs},
        }
        return {"AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([bundle])}

    def _git(self, *args):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *args]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()
