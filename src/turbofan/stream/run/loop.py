"""The one event loop on which async items, triggers and rescheduled sensors wait."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from turbofan.stream.item.item import StepCall, Wait

MAX_EXECUTOR_THREADS = 128


class Loop:
    def __init__(self, concurrency: int, on_ready: Callable[[StepCall], None]) -> None:
        self._on_ready = on_ready
        self._is_closed = False
        self._loop = asyncio.new_event_loop()
        # The default has only a few threads, which would cap items that use `to_thread`.
        threads = min(concurrency + 4, MAX_EXECUTOR_THREADS)
        self._loop.set_default_executor(ThreadPoolExecutor(threads, "stream-executor"))
        threading.Thread(target=self._run, name="stream-loop", daemon=True).start()

    def begin(self, call: StepCall, wait: Wait) -> None:
        self._loop.call_soon_threadsafe(self._begin, call, wait)

    def interrupt(self, call: StepCall) -> None:
        self._loop.call_soon_threadsafe(lambda: call.waiting and call.waiting.cancel())

    def close(self) -> None:
        def stop() -> None:
            self._is_closed = True
            self._loop.stop()

        self._loop.call_soon_threadsafe(stop)

    def _run(self) -> None:
        asyncio.set_event_loop(self._loop)
        while not self._is_closed:
            # asyncio lets these out of the loop when a task that an item made raises them.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.close()

    def _begin(self, call: StepCall, wait: Wait) -> None:
        def end(_: object) -> None:
            call.waiting = None
            wait.close()  # in case it was cancelled before its first step
            self._on_ready(call)

        call.waiting = self._loop.create_task(_await(call, wait), context=call.variables)
        call.waiting.add_done_callback(end)
        if call.given_up_at is not None:
            call.waiting.cancel()


async def _await(call: StepCall, wait: Wait) -> None:
    try:
        call.reply = await wait
    except BaseException as error:  # an item's SystemExit must not stop the loop
        call.raised = error
