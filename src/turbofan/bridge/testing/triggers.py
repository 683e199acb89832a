"""Runs triggers on a thread of the test's process, where the test's mocks hold for them."""

import asyncio
import socket
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from turbofan.bridge.triggers.run import RunningTrigger
from turbofan.protocol import triggers as wire


def main(sock: socket.socket) -> None:
    with Connection(sock.detach()) as worker:
        asyncio.run(_serve(worker))


async def _serve(worker: Connection) -> None:
    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    runs: dict[int, RunningTrigger] = {}

    def send(report: wire.TriggerMessage) -> None:
        with suppress(OSError):
            worker.send_bytes(wire.encode(report))

    def obey(order: wire.BeginTrigger | wire.Cancel) -> None:
        if isinstance(order, wire.BeginTrigger):
            run = runs[order.number] = RunningTrigger(order, send, lambda: None)
            run.task.add_done_callback(lambda _: send(wire.Done(order.number)))
        elif order.number in runs:
            runs[order.number].cancel(order.kill)

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                loop.call_soon_threadsafe(obey, wire.decode_order(worker.recv_bytes()))
        loop.call_soon_threadsafe(hung_up.set)

    threading.Thread(target=listen, daemon=True).start()
    await hung_up.wait()
    for run in runs.values():
        run.cancel(kill=False)
