"""The trigger process: one event loop for the triggers that a worker sends it."""

import asyncio
import os
import socket
import sys
import threading
from multiprocessing.connection import Connection

from airflow.sdk.configuration import conf

from turbofan.bridge.triggers.loop import LoopWatch, capture_prints
from turbofan.bridge.triggers.run import RunningTrigger
from turbofan.protocol import triggers as wire


class _BundleModules:
    """Notices when a module that was imported from the bundle has been edited."""

    def __init__(self, root: str) -> None:
        self._prefix = os.path.join(root, "")
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._module_count = 0
        sys.dont_write_bytecode = True
        sys.path.append(root)

    def note(self) -> None:
        if len(sys.modules) != self._module_count:
            modules = list(sys.modules.values())
            self._module_count = len(modules)
            for module in modules:
                # Not `getattr`, which makes a lazy module import itself.
                file = getattr(module, "__dict__", {}).get("__file__")
                if isinstance(file, str) and file.startswith(self._prefix):
                    self._stamps.setdefault(file, _stamp(file))

    def have_changed(self) -> bool:
        self.note()
        return any(_stamp(file) != stamp for file, stamp in self._stamps.items())


def _stamp(file: str) -> tuple[int, ...]:
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns


class _Process:
    def __init__(self, worker: Connection) -> None:
        self._worker = worker
        self._sending = threading.Lock()
        self._runs: dict[int, RunningTrigger] = {}
        self._modules: _BundleModules | None = None

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        threshold_s = conf.getfloat("triggerer", "blocked_main_thread_warning_threshold")
        LoopWatch(loop, threshold_s, self._send).start()
        threading.Thread(target=self._listen, args=(loop,), daemon=True).start()
        await asyncio.Future()

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        # On a thread, so that the process ends with its worker even if a trigger blocks the loop.
        try:
            while True:
                loop.call_soon_threadsafe(self._obey, wire.decode_order(self._worker.recv_bytes()))
        finally:
            os._exit(0)

    def _obey(self, order: wire.BeginTrigger | wire.Cancel) -> None:
        if isinstance(order, wire.Cancel):
            if run := self._runs.get(order.number):
                run.cancel(order.kill)
            return
        if order.root and not self._modules:
            self._modules = _BundleModules(order.root)
        if self._modules and self._modules.have_changed():
            self._send(wire.Outdated(order.number))
            return
        on_loaded = self._modules.note if self._modules else lambda: None
        run = self._runs[order.number] = RunningTrigger(order, self._send, on_loaded)
        run.task.add_done_callback(lambda _: self._done(order.number))

    def _done(self, number: int) -> None:
        del self._runs[number]
        self._send(wire.Done(number))

    def _send(self, report: wire.TriggerMessage) -> None:
        data = wire.encode(report)
        with self._sending:
            self._worker.send_bytes(data)


def main(sock: socket.socket) -> None:
    capture_prints()
    asyncio.run(_Process(Connection(sock.detach())).serve())
