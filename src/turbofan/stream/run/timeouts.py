"""Watches the running calls: their timeouts, `on_kill`, and threads that will not end."""

import threading
import time
from collections.abc import Callable

import structlog
from airflow.sdk.exceptions import AirflowTaskTimeout

from turbofan.stream.item.item import Ending, StepCall
from turbofan.stream.run.dispatcher import ItemDispatcher

TICK_S = 0.05
SHORT_TICK_S = 0.02
STUCK_AFTER_S = 10.0
CANCEL_GRACE_S = 2.0

log = structlog.get_logger(logger_name="task")


class Watch:
    def __init__(
        self, dispatcher: ItemDispatcher, fail: Callable[[StepCall, BaseException], Ending]
    ) -> None:
        self.is_cancelled = False
        self._dispatcher = dispatcher
        self._fail = fail
        self._killers: list[threading.Thread] = []

    def run(self) -> None:
        """Returns when no call runs, or none that is worth waiting for."""
        dispatcher, tick_s = self._dispatcher, SHORT_TICK_S
        while not dispatcher.emptied.wait(tick_s) and not self.is_cancelled:
            tick_s = SHORT_TICK_S if dispatcher.add_threads() else TICK_S
            now = time.monotonic()
            running = dispatcher.running()
            for call in running:
                if (deadline := call.deadline) is not None and deadline <= now:
                    self._time_out(call)
            stuck = [i for i in running if i.given_up_at and now - i.given_up_at >= STUCK_AFTER_S]
            if stuck and not dispatcher.is_stopping:
                log.warning(
                    f"The item still runs {STUCK_AFTER_S:g} s after its timeout, and a thread "
                    "cannot be killed. Items that have not started will run in a new process.",
                    item=stuck[0].item.index,
                )
                dispatcher.stop()
            elif stuck and len(stuck) == len(running):
                break
        if self.is_cancelled:
            self._kill_all()

    def wait_for_kills(self) -> None:
        """Give `on_kill` time to stop what items started elsewhere, before the process ends."""
        deadline = time.monotonic() + STUCK_AFTER_S
        for thread in self._killers:
            thread.join(max(0, deadline - time.monotonic()))
        if self.is_cancelled:
            self._dispatcher.emptied.wait(CANCEL_GRACE_S)

    def _kill_all(self) -> None:
        self._dispatcher.stop()
        # All are given up first: one item's `on_kill` may make another return early.
        for call in [call for call in self._dispatcher.running() if self._dispatcher.give_up(call)]:
            self._kill(call)

    def _time_out(self, call: StepCall) -> None:
        if self._dispatcher.give_up(call):
            self._kill(call)
            error = AirflowTaskTimeout("The item ran for longer than its execution_timeout.")
            self._dispatcher.record(call, self._fail(call, error))

    def _kill(self, call: StepCall) -> None:
        """On a thread of its own, since `on_kill` may block."""
        if (operator := call.operator) is None:
            return

        def call_on_kill() -> None:
            try:
                operator.on_kill()
            except Exception:
                log.exception("on_kill failed")

        thread = threading.Thread(target=call.variables.copy().run, args=(call_on_kill,))
        thread.daemon = True
        self._killers = [*(each for each in self._killers if each.is_alive()), thread]
        thread.start()
