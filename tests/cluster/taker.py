"""The Celery worker alone, as a program: `taker.py FOLDER QUEUES CONCURRENCY`.

It notes each attempt in `FOLDER/taken`, and holds it until `FOLDER/ATTEMPT` or `FOLDER/all` exists.
Like the real worker, it answers at once for an attempt that it has been given before.
"""

import asyncio
import logging
import signal
import sys
import threading
from pathlib import Path

import amqp

from turbofan.executors.broker import Broker
from turbofan.executors.consumer import CeleryConsumer
from turbofan.settings import Settings


def noting_other_threads(read):
    def note_and_read(*args, **kwargs):
        if threading.current_thread().name != "celery":
            print("A second thread reads the connection", file=sys.stderr)
        return read(*args, **kwargs)

    return note_and_read


async def main(folder, queues, concurrency):
    seen = set()

    async def hold(start):
        # RabbitMQ delivers a message again after its connection has died.
        if start.attempt in seen:
            return
        seen.add(start.attempt)
        with (folder / "taken").open("a") as file:
            print(start.attempt, file=file)
        while not any((folder / name).exists() for name in (start.attempt, "all")):
            await asyncio.sleep(0.02)

    consumer = CeleryConsumer(Broker(Settings.load()), queues, concurrency, hold)
    running = asyncio.create_task(consumer.run())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)
    await asyncio.wait([running])
    await consumer.close()


if __name__ == "__main__":
    logging.basicConfig()
    amqp.Connection.blocking_read = noting_other_threads(amqp.Connection.blocking_read)
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2].split(","), int(sys.argv[3])))
