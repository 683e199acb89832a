"""The items in flight, and the threads that run them.

An item holds a lane from its start to its end, but a thread only while its own code runs.
A thread that ends an item takes the next one itself, so a quick item costs no hand-over.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextvars import copy_context

from turbofan.stream.item.item import Ending, Item, Steps
from turbofan.stream.run.backlog import Backlog
from turbofan.stream.run.loop import Loop
from turbofan.stream.run.pacing import Pacer
from turbofan.stream.storage.ledger import Outcome

READ_AHEAD_ITEMS = 1024
READ_AHEAD_BYTES = 4_000_000
THREADS_PER_STEP = 16


class Lanes:
    def __init__(
        self,
        steps: Callable[[Item], Steps],
        on_fault: Callable[[BaseException], None],
        concurrency: int,
        pacer: Pacer | None,
        each_needs_thread: bool,
    ) -> None:
        self.commit_soon = threading.Event()
        self.emptied = threading.Event()
        """Set when nothing runs and nothing more will start."""
        self.allowance = 1
        self.is_stopping = False

        self._steps = steps
        self._on_fault = on_fault
        self._concurrency = concurrency
        self._pacer = pacer
        self._variables = copy_context()
        self._loop: Loop | None = None

        self._lock = threading.Lock()
        self._work_to_do = threading.Condition(self._lock)
        self._room_to_read = threading.Condition(self._lock)
        self._backlog = Backlog(self.commit_soon)
        self._queued: deque[Item] = deque()
        self._queued_bytes = 0
        self._resumed: deque[Item] = deque()
        self._running: set[Item] = set()
        self._peak = 0
        self._is_fed = self._is_closed = self._feeder_waits = False
        self._is_shedding = self._is_pacing = self._items_waited = False
        self._threads = self._idle = 0
        self._max_threads = concurrency if each_needs_thread else min(concurrency, THREADS_PER_STEP)

    # For the feeder.

    def feed(self, item: Item) -> None:
        """Queue an item, and return when there is room for another."""
        with self._lock:
            self._queued.append(item)
            self._queued_bytes += item.size
            if len(self._queued) == 1:
                self._summon()
            if len(self._queued) >= READ_AHEAD_ITEMS or self._queued_bytes >= READ_AHEAD_BYTES:
                self._feeder_waits = True
                while self._feeder_waits and not self.is_stopping:
                    self._room_to_read.wait()

    def end_feeding(self) -> None:
        with self._lock:
            self._is_fed = True
            self._notice_end()

    # For the committer.

    def uncommitted(self) -> list[Outcome]:
        with self._lock:
            return self._backlog.outcomes.copy()

    def note_committed(self, count: int) -> None:
        with self._lock:
            self._backlog.remove(count)
            self._summon()

    def demand(self) -> tuple[int, int]:
        """The lanes that are held, and those that could be used."""
        with self._lock:
            running = len(self._running)
            wanted = self._concurrency
            if self.is_stopping:
                wanted = running
            elif self._is_fed:
                wanted = min(wanted, running + len(self._queued))
            if self._pacer and self._pacer.wait_s():
                wanted = min(wanted, self._peak + 1)
            self._peak = running
            return max(self.allowance, running), max(wanted, 1)

    def allow(self, lanes: int) -> None:
        with self._lock:
            self._is_shedding = len(self._running) > lanes
            if lanes < self.allowance and not self._is_shedding:
                self.commit_soon.set()
            self.allowance = lanes
            self._summon()

    # For whoever watches over the stream.

    def running(self) -> list[Item]:
        with self._lock:
            return list(self._running)

    def add_threads(self) -> bool:
        """Allow more threads if they are short, unless items leave them soon for the loop."""
        with self._lock:
            is_short = self._threads == self._max_threads < self._concurrency and not self._idle
            if is_short and not self._items_waited and (self._resumed or self._may_start()):
                self._max_threads = min(self._concurrency, self._threads + THREADS_PER_STEP)
                self._summon()
            self._items_waited = False
            return is_short

    def give_up(self, item: Item) -> bool:
        """Ignore what a running item does from now on. It keeps its lane until it ends."""
        with self._lock:
            if item not in self._running or item.given_up_at is not None:
                return False
            item.given_up_at = time.monotonic()
            if self._loop:
                self._loop.interrupt(item)
            return True

    def record(self, item: Item, ending: Ending) -> None:
        """The outcome of an item that was given up."""
        with self._lock:
            self._record(item, ending)

    def stop(self) -> None:
        """Start no more items."""
        with self._lock:
            self.is_stopping = True
            self._room_to_read.notify()
            self._notice_end()

    def close(self) -> None:
        with self._lock:
            self.is_stopping = self._is_closed = True
            self._room_to_read.notify()
            self._work_to_do.notify_all()
            if self._loop:
                self._loop.close()

    # The threads.

    def _work(self) -> None:
        try:
            while item := self._take():
                self._advance(item)
        except BaseException as error:
            self._on_fault(error)

    def _take(self) -> Item | None:
        with self._lock:
            while not self._is_closed:
                wait_s = None
                if self._resumed:
                    item = self._resumed.popleft()
                    self._summon()
                    return item
                if self._may_start():
                    wait_s = self._pacer.wait_s() if self._pacer else 0
                    if not wait_s:
                        return self._start()
                self._rest(wait_s)
        return None

    def _rest(self, until_start_s: float | None) -> None:
        # One thread waits for the rate limit, and calls the next when it starts an item.
        paces = until_start_s is not None and not self._is_pacing
        self._is_pacing |= paces
        self._idle += 1
        self._work_to_do.wait(until_start_s if paces else None)
        self._idle -= 1
        if paces:
            self._is_pacing = False

    def _may_start(self) -> bool:
        return (
            len(self._running) < self.allowance
            and bool(self._queued)
            and not self.is_stopping
            and not self._backlog.is_full()
        )

    def _start(self) -> Item:
        item = self._queued.popleft()
        self._queued_bytes -= item.size
        self._running.add(item)
        item.variables = self._variables.copy()
        item.steps = self._steps(item)
        if self._pacer:
            self._pacer.note_start()
            self._peak = max(self._peak, len(self._running))
        if (
            self._feeder_waits
            and len(self._queued) <= READ_AHEAD_ITEMS // 2
            and self._queued_bytes <= READ_AHEAD_BYTES // 2
        ):
            self._feeder_waits = False
            self._room_to_read.notify()
        self._summon()
        return item

    def _summon(self) -> None:
        """Get one more thread going if there is work for it. It will summon the next."""
        if not (self._resumed or self._may_start()):
            return
        if self._idle:
            self._work_to_do.notify()
        elif self._threads < self._max_threads:
            self._threads += 1
            threading.Thread(target=self._work, name="stream-item", daemon=True).start()

    def _advance(self, item: Item) -> None:
        """Run an item's code until it ends or has something to wait for."""
        run, steps = item.variables.run, item.steps
        ending = None
        try:
            if item.given_up_at is not None:
                run(steps.close)
            else:
                reply, error, item.reply, item.raised = item.reply, item.raised, None, None
                wait = run(lambda: steps.throw(error)) if error else run(steps.send, reply)
                with self._lock:
                    self._items_waited = True
                    if not self._is_closed:
                        self._loop = self._loop or Loop(self._concurrency, self._resume)
                        self._loop.begin(item, wait)
                return
        except StopIteration as stop:
            ending = stop.value
        with self._lock:
            if item.given_up_at is None and ending:
                self._record(item, ending)
            self._running.remove(item)
            if self._is_shedding and len(self._running) <= self.allowance:
                self._is_shedding = False
                self.commit_soon.set()
            if not self._running:
                self._notice_end()
        if item.given_up_at is None:
            del item.steps, item.variables  # they refer back to it, and would keep it alive

    def _resume(self, item: Item) -> None:
        with self._lock:
            self._items_waited = True
            self._resumed.append(item)
            if len(self._resumed) == 1:
                self._summon()

    def _record(self, item: Item, ending: Ending) -> None:
        self._backlog.add(Outcome(item.owner, item.offset, item.digest, *ending, time.monotonic()))

    def _notice_end(self) -> None:
        if not self._running and (self.is_stopping or (self._is_fed and not self._queued)):
            self.emptied.set()
