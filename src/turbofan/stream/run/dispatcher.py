"""The items in flight, and the threads that run their calls.

An item is let in when there is room among the items in flight, and then waits in the queue of
each step that it is ready for. That room is what makes a slow step hold back the ones before it.
A call counts against its step from its start to its end, but has a thread only while its own code
runs. A thread that ends a call takes the next one itself, from the last step that has one, so a
quick item goes through a whole pipeline with no hand-over.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from turbofan.core.demands import Allowance, Demand
from turbofan.stream.item.flow import Flow, Next
from turbofan.stream.item.item import Ending, Item, StepCall
from turbofan.stream.run.backlog import Backlog
from turbofan.stream.run.loop import Loop
from turbofan.stream.run.queues import StepQueue
from turbofan.stream.storage.blocks import FAILURES, SUCCEEDED, UNDER_WAY
from turbofan.stream.storage.ledger import Outcome

READ_AHEAD_ITEMS = 1024
READ_AHEAD_BYTES = 4_000_000
THREADS_AT_A_TIME = 16
LOCK_POLL_S = 0.0001

_ENDED: Any = object()


class ItemDispatcher:
    def __init__(
        self, queues: Sequence[StepQueue], flow: Flow, on_fault: Callable[[BaseException], None]
    ) -> None:
        self.queues = queues
        self.commit_soon = threading.Event()
        self.emptied = threading.Event()
        """Set when nothing runs and nothing more will start."""
        self.is_stopping = False

        self._flow = flow
        self._on_fault = on_fault
        self._last_first = list(enumerate(queues))[::-1]
        self._concurrency = sum(queue.limit for queue in queues)
        self._loop: Loop | None = None

        self._lock = threading.Lock()
        self._work_to_do = threading.Condition(self._lock)
        self._room_to_read = threading.Condition(self._lock)
        self._backlog = Backlog(self.commit_soon)
        self._read: deque[Item] = deque()
        self._read_bytes = 0
        self._room = 2 * self._concurrency
        """How many more items may be in flight."""
        self._under_way: dict[Item, None] = {}
        """The items in flight of which a step has ended since the last commit."""
        self._resumed: deque[StepCall] = deque()
        self._running: set[StepCall] = set()
        self._is_fed = self._is_closed = self._feeder_waits = self._calls_waited = False
        self._wakes_at = inf
        self._threads = self._idle = 0
        self._max_threads = sum(queue.threads for queue in queues)

    # For the feeder.

    def feed(self, item: Item) -> None:
        """Queue an item, and return when there is room for another."""
        if not self._lock.acquire(False):
            self._poll_for_lock()
        try:
            self._read.append(item)
            self._read_bytes += item.size
            if self._room:
                self._let_in()
                self._summon()
            if len(self._read) >= READ_AHEAD_ITEMS or self._read_bytes >= READ_AHEAD_BYTES:
                self._feeder_waits = True
                while self._feeder_waits and not self.is_stopping:
                    self._room_to_read.wait()
        finally:
            self._lock.release()

    def end_feeding(self) -> None:
        with self._lock:
            self._is_fed = True
            self._notice_end()

    # For the committer.

    def uncommitted(self) -> tuple[list[Outcome], list[Outcome]]:
        """The outcomes of the items that have ended, and how far the others have come."""
        with self._lock:
            items, self._under_way = self._under_way, {}
            so_far = [_outcome(i, (UNDER_WAY, self._flow.so_far(i), ()), 0) for i in items]
            return self._backlog.outcomes.copy(), so_far

    def note_committed(self, count: int) -> None:
        with self._lock:
            self._backlog.remove(count)
            self._let_in()
            self._notice_end()
            self._summon()

    def demands(self, has_input: bool) -> list[Demand]:
        with self._lock:
            now, is_starved = time.monotonic(), any(queue.is_starved for queue in self.queues)
            return [
                queue.demand(now, self.is_stopping, is_starved, has_input and n in self._flow.roots)
                for n, queue in enumerate(self.queues)
            ]

    def allow(self, allowances: Sequence[Allowance]) -> None:
        with self._lock:
            now = time.monotonic()
            for queue, allowance in zip(self.queues, allowances, strict=True):
                if queue.allow(allowance, now):
                    self.commit_soon.set()
            self._summon()

    # For whoever watches over the stream.

    def running(self) -> list[StepCall]:
        with self._lock:
            return list(self._running)

    def add_threads(self) -> bool:
        """Allow more threads if they are short, unless calls leave them soon for the loop."""
        with self._lock:
            is_short = self._threads == self._max_threads < self._concurrency and not self._idle
            if is_short and not self._calls_waited and self._has_work():
                self._max_threads = min(self._concurrency, self._threads + THREADS_AT_A_TIME)
                self._summon()
            self._calls_waited = False
            return is_short

    def note_refusal(self, call: StepCall, pause_s: float | None) -> None:
        """A server has told this call to slow down. Its step starts nothing until it has asked."""
        with self._lock:
            self.queues[call.step].note_refusal(pause_s, call.started_at, time.monotonic())
        self.commit_soon.set()

    def give_up(self, call: StepCall) -> bool:
        """Ignore what a running call does from now on. It counts as running until it ends."""
        with self._lock:
            if call not in self._running or call.given_up_at is not None:
                return False
            call.given_up_at = time.monotonic()
            if self._loop:
                self._loop.interrupt(call)
            return True

    def record(self, call: StepCall, ending: Ending) -> None:
        """The ending of a call that was given up."""
        with self._lock:
            self._move(call.item, self._flow.end(call.item, call.step, ending), time.monotonic())
            self._let_in()
            self._notice_end()
            self._summon()

    def stop(self) -> None:
        """Start no more calls."""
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
            call = self._take(None)
            while call is not None:
                call = self._take(self._advance(call))
        except BaseException as error:
            self._on_fault(error)

    def _advance(self, call: StepCall) -> StepCall | None:
        """Run a call's code until it has something to wait for. Returns the call if it ended."""
        if call.routine is None and call.given_up_at is None:
            call.routine = self.queues[call.step].run(call)
            wait = call.variables.run(next, call.routine, _ENDED)
        else:
            wait = _go_on(call)
        if wait is _ENDED:
            return call
        with self._lock:
            self._calls_waited = True
            if not self._is_closed:
                self._loop = self._loop or Loop(self._concurrency, self._resume)
                self._loop.begin(call, wait)
        return None

    def _take(self, ended: StepCall | None) -> StepCall | None:
        if not self._lock.acquire(False):
            self._poll_for_lock()
        try:
            now = time.monotonic()
            if ended is not None:
                self._end(ended, now)
            while not self._is_closed:
                if self._resumed:
                    call = self._resumed.popleft()
                    self._summon()
                    return call
                step, wait_s = self._next_step(now)
                if not wait_s:
                    return self._start(step, now)
                self._rest(now + wait_s)
                now = time.monotonic()
        finally:
            self._lock.release()
        return None

    def _poll_for_lock(self) -> None:
        """A thread that blocked would get the lock while another has the GIL, and make that one
        block in turn. From then on, each call of a quick step would cost a switch of threads."""
        while not self._lock.acquire(False):
            time.sleep(LOCK_POLL_S)

    def _next_step(self, now: float) -> tuple[int, float]:
        """The step that may start a call first, and how long that is off."""
        first, soonest = 0, inf
        if not self.is_stopping and now < self._backlog.full_at:
            for step, queue in self._last_first:
                if queue.ready and queue.running < queue.allowance:
                    if not queue.is_paced or not (wait_s := queue.wait_s(now)):
                        return step, 0
                    if wait_s < soonest:
                        first, soonest = step, wait_s
        return first, soonest

    def _has_work(self) -> bool:
        return bool(self._resumed) or self._next_step(time.monotonic())[1] < inf

    def _rest(self, until: float) -> None:
        # One thread waits for the next turn, and calls another when it starts a call.
        is_timed = until < self._wakes_at
        if is_timed:
            self._wakes_at = until
        self._idle += 1
        self._work_to_do.wait(until - time.monotonic() if is_timed else None)
        self._idle -= 1
        if is_timed and self._wakes_at == until:
            self._wakes_at = inf

    def _start(self, step: int, now: float) -> StepCall:
        queue = self.queues[step]
        call = StepCall(queue.start(now), step, now, queue.variables.copy())
        self._running.add(call)
        if self._concurrency > 1:
            self._summon()
        return call

    def _summon(self) -> None:
        """Get one more thread going if there is work for it. It will summon the next."""
        if (not self._idle and self._threads >= self._max_threads) or not self._has_work():
            return
        if self._idle:
            self._work_to_do.notify()
        else:
            self._threads += 1
            threading.Thread(target=self._work, name="stream-item", daemon=True).start()

    def _resume(self, call: StepCall) -> None:
        with self._lock:
            self._calls_waited = True
            self._resumed.append(call)
            if len(self._resumed) == 1:
                self._summon()

    def _end(self, call: StepCall, now: float) -> None:
        queue, ending = self.queues[call.step], call.ending
        queue.running -= 1
        self._running.remove(call)
        if call.given_up_at is None and ending:
            del call.variables  # they refer back to it, and would keep it alive
            queue.accepted += ending[0] is SUCCEEDED or ending[0] not in FAILURES
            self._move(call.item, self._flow.end(call.item, call.step, ending), now)
            if self._room:
                self._let_in()
        if queue.is_counted and self._has_slots_to_return(queue):
            self.commit_soon.set()
        if not self._running and (self._is_fed or self.is_stopping):
            self._notice_end()

    def _has_slots_to_return(self, queue: StepQueue) -> bool:
        if queue.running == queue.allowance:  # it was over its allowance until now
            return True
        is_idle = not queue.running and not queue.ready
        return is_idle and any(other.is_starved for other in self.queues)

    def _let_in(self) -> None:
        read = self._read
        while read and self._room and not self.is_stopping:
            if read[0].ending and time.monotonic() >= self._backlog.full_at:
                break
            item = read.popleft()
            self._read_bytes -= item.size
            self._room -= 1
            self._move(item, ((), item.ending) if item.ending else self._flow.begin(item), None)
        if (
            self._feeder_waits
            and len(read) <= READ_AHEAD_ITEMS // 2
            and self._read_bytes <= READ_AHEAD_BYTES // 2
        ):
            self._feeder_waits = False
            self._room_to_read.notify()

    def _move(self, item: Item, following: Next, ended_at: float | None) -> None:
        """`ended_at` is when a call of it ended, and `None` for an item that has just come in."""
        steps, ending = following
        for step in steps:
            queue = self.queues[step]
            if not queue.ready and not queue.allowance:
                self.commit_soon.set()  # to ask for slots
            queue.ready.append(item)
        if ending:
            self._room += 1
            self._under_way.pop(item, None)
            self._backlog.add(_outcome(item, ending, ended_at or time.monotonic()))
        elif ended_at:
            self._under_way[item] = None

    def _notice_end(self) -> None:
        is_done = self._is_fed and not self._read and self._room == 2 * self._concurrency
        if not self._running and (self.is_stopping or is_done):
            self.emptied.set()


def _go_on(call: StepCall) -> Any:
    """Hand a call what came of its wait. Returns its next wait, or `_ENDED`."""
    run, routine = call.variables.run, call.routine
    if routine is None:  # it was given up before it began
        return _ENDED
    if call.given_up_at is not None:
        run(routine.close)
        return _ENDED
    reply, error, call.reply, call.raised = call.reply, call.raised, None, None
    try:
        return run(lambda: routine.throw(error)) if error else run(routine.send, reply)
    except StopIteration:
        return _ENDED


def _outcome(item: Item, ending: Ending, at: float) -> Outcome:
    state, entry, keys = ending
    steps = bytes(item.track.states) if item.track else item.steps
    return Outcome(item.owner, item.offset, item.digest, state, entry, keys, steps, at)
