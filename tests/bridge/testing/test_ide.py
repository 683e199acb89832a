"""Plays an IDE's part in the Debug Adapter Protocol, against debugpy."""

import json
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.waiting import free_port, wait_for

SCRIPT = """\
from airflow.sdk import DAG, task
with DAG("ide") as dag:
    @task
    def double(n):
        return 2 * n
    double(task(lambda: 21, task_id="give")())
assert dag.test().state == "success"
"""


class Ide:
    def __init__(self, sock):
        self._file = sock.makefile("rwb")

    def send(self, command, **arguments):
        body = json.dumps({"seq": 1, "type": "request", "command": command, "arguments": arguments})
        self._file.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        self._file.flush()

    def until(self, name):
        while True:
            length = int(self._file.readline().split()[1])
            message = json.loads(self._file.read(length + 2))
            if name in (message.get("event"), message.get("command")):
                return message.get("body")

    def ask(self, command, **arguments):
        self.send(command, **arguments)
        return self.until(command)


@pytest.mark.slow
def test_an_ides_breakpoint_stops_in_a_task(product):
    file, port = product.write("ide.py", SCRIPT), free_port()
    command = [sys.executable, "-m", "debugpy", "--listen", f"127.0.0.1:{port}"]

    def connect():
        with suppress(ConnectionError):
            return socket.create_connection(("127.0.0.1", port), timeout=180)

    process = subprocess.Popen([*command, "--wait-for-client", file], env=product.env)
    try:
        with wait_for(connect, what="debugpy to listen") as sock:
            ide = Ide(sock)
            ide.ask("initialize", adapterID="test")
            ide.send("attach", justMyCode=True)
            ide.until("initialized")
            ide.ask("setBreakpoints", source={"path": str(file)}, breakpoints=[{"line": 5}])
            ide.send("configurationDone")
            thread = ide.until("stopped")["threadId"]
            frame = ide.ask("stackTrace", threadId=thread)["stackFrames"][0]
            assert ide.ask("evaluate", expression="n", frameId=frame["id"])["result"] == "21"
            ide.ask("continue", threadId=thread)
            assert process.wait(180) == 0
            ide.send("disconnect")
    finally:
        process.kill()
