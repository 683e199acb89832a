"""Which steps an item goes to next, and how it ends once it has none left.

In a pipeline, each item has its own state for each step, and the core's trigger rules judge those
just as they judge the instances of one index of a mapped group. A step that fails with retries
left holds up only the steps after it. The item then ends as failed for this try, and its entry
keeps what the other steps gave, so that the next try goes on from there.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from airflow.sdk.bases.skipmixin import (
    XCOM_SKIPMIXIN_FOLLOWED,
    XCOM_SKIPMIXIN_KEY,
    XCOM_SKIPMIXIN_SKIPPED,
)

from turbofan.bridge.values.encoding import encode
from turbofan.core import rules
from turbofan.core.rules import Readiness
from turbofan.stream.item.context import NOTHING, step_xcom
from turbofan.stream.item.item import RETURN_KEY, Ending, Item, Track
from turbofan.stream.plan.pipeline import Pipeline
from turbofan.stream.storage.blocks import SUCCEEDED, State, StepState
from turbofan.stream.storage.entries import ItemFailure, encode_success

Next = tuple[Sequence[int], Ending | None]
"""The steps that an item is now ready for, and its ending if that was all."""

_OF_ENDING = {
    State.SUCCEEDED: StepState.SUCCEEDED,
    State.SKIPPED: StepState.SKIPPED,
    State.FAILED: StepState.UP_FOR_RETRY,
    State.FAILED_FOR_GOOD: StepState.FAILED,
}
_OF_READINESS = {
    Readiness.RUN: StepState.STARTED,
    Readiness.WAIT: StepState.PENDING,
    Readiness.SKIP: StepState.SKIPPED,
    Readiness.UPSTREAM_FAILED: StepState.UPSTREAM_FAILED,
}
_BITS: dict[int, int] = {
    StepState.SUCCEEDED: rules.SUCCESS,
    StepState.SKIPPED: rules.SKIPPED,
    StepState.FAILED: rules.FAILED,
    StepState.UPSTREAM_FAILED: rules.UPSTREAM_FAILED,
}
_FAILED = (StepState.UP_FOR_RETRY, StepState.FAILED)


class Flow:
    """That of a stream with one step."""

    roots: Sequence[int] = (0,)

    def begin(self, item: Item) -> Next:
        return self.roots, None

    def end(self, item: Item, step: int, ending: Ending) -> Next:
        return (), ending

    def so_far(self, item: Item) -> str:
        raise NotImplementedError("An item of one step is never under way.")


class PipelineFlow(Flow):
    def __init__(
        self, pipeline: Pipeline, outside: Sequence[int], fixed_digest: bytes, ti: Any
    ) -> None:
        """`outside` has, for each step, a mask of the states of the tasks outside before it."""
        self._pipeline = pipeline
        self._steps = steps = pipeline.steps
        self._numbers = pipeline.numbers
        self._stamp = [fixed_digest.hex(), ti.max_tries]
        self._try_number = ti.try_number
        self._retries = [step.operator.retries or 0 for step in steps]
        self._outside = outside
        self.roots = [number for number, step in enumerate(steps) if not step.parents]
        parents = {parent for step in steps for parent in step.parents}
        last = {n for n, step in enumerate(steps) if n not in parents or step.has_outside_children}
        self._deciding = last | {step for step, _ in pipeline.outputs.values()}
        """The steps whose states are the item's: those that nothing follows, or a task outside."""
        self._only_output = pipeline.outputs.get(RETURN_KEY)
        self._judged = lru_cache(4096)(self._judge)

    def begin(self, item: Item) -> Next:
        if not (item.earlier and self._resume(item, *item.earlier)):
            count = len(self._steps)
            item.track = Track(
                bytearray(count), [0] * count, self._retries, [None] * count, [()] * count
            )
        return self._go_on(item)

    def end(self, item: Item, step: int, ending: Ending) -> Next:
        track = item.track
        assert track
        state, track.entries[step], track.keys[step] = ending
        track.states[step] = _OF_ENDING[state]
        track.tries[step] += 1
        if self._steps[step].can_skip:
            self._skip_after(item, step)
        return self._go_on(item)

    def so_far(self, item: Item) -> str:
        return json.dumps(self._saved(item))

    def _saved(self, item: Item) -> list[Any]:
        assert item.track
        return [*self._stamp, item.track.encode()]

    def _resume(self, item: Item, state: State, entry: str) -> bool:
        saved = json.loads(entry) if state is State.UNDER_WAY else ItemFailure.decode(entry).track
        if not saved or saved[0] != self._stamp[0]:
            return False
        item.track = track = Track.decode(saved[2])
        was_cleared = saved[1] != self._stamp[1]
        again: set[int] = set()
        for number, step in enumerate(self._steps):
            known = track.states[number]
            # A clear renews the retries, and takes along the steps that ran after a failure.
            if was_cleared and (known in _FAILED or not again.isdisjoint(step.parents)):
                again.add(number)
            if was_cleared:
                track.max_tries[number] = track.tries[number] + self._retries[number]
            if number in again or known in (StepState.STARTED, StepState.UP_FOR_RETRY):
                track.states[number], track.entries[number] = StepState.PENDING, None
        for number, step in enumerate(self._steps):
            if step.can_skip:
                self._skip_after(item, number)
        return True

    def _skip_after(self, item: Item, gate: int) -> None:
        """Apply what a branch or a short circuit has chosen."""
        choice = step_xcom(item, self._pipeline, gate, XCOM_SKIPMIXIN_KEY)
        if choice is NOTHING:
            return
        skipped = set(choice.get(XCOM_SKIPMIXIN_SKIPPED, ()))
        if XCOM_SKIPMIXIN_FOLLOWED in choice:
            children = self._steps[gate].operator.downstream_task_ids
            skipped |= children.difference(choice[XCOM_SKIPMIXIN_FOLLOWED])
        assert item.track
        for task_id in skipped & self._numbers.keys():
            if item.track.states[self._numbers[task_id]] == StepState.PENDING:
                item.track.states[self._numbers[task_id]] = StepState.SKIPPED

    def _go_on(self, item: Item) -> Next:
        track = item.track
        assert track
        track.states[:], ready, state = self._judged(bytes(track.states))
        if state is None:
            return ready, None
        if state is SUCCEEDED:
            return (), self._success(item, track)
        return (), (state, None if state is State.SKIPPED else self._failure(item, track), ())

    def _judge(self, before: bytes) -> tuple[bytes, tuple[int, ...], State | None]:
        """The states that follow from these, the steps that may start, and the item's state."""
        states, ready = bytearray(before), []
        for number, step in enumerate(self._steps):
            if states[number] == StepState.PENDING:
                seen = self._outside[number]
                for parent in step.parents:
                    seen |= _BITS.get(states[parent], rules.PENDING)
                rule: Any = step.operator.trigger_rule
                states[number] = _OF_READINESS[rules.judge(rule, seen)]
                if states[number] == StepState.STARTED:
                    ready.append(number)
        return bytes(states), tuple(ready), self._state_of(states)

    def _state_of(self, states: bytearray) -> State | None:
        if StepState.STARTED in states:
            return None
        if StepState.UP_FOR_RETRY in states:
            return State.FAILED
        # As in a run, a failure that a later step has dealt with fails nothing.
        deciding = {states[number] for number in self._deciding}
        if deciding & {StepState.FAILED, StepState.UPSTREAM_FAILED}:
            return State.FAILED_FOR_GOOD
        if self._only_output:
            deciding = {states[self._only_output[0]]}
        return State.SUCCEEDED if StepState.SUCCEEDED in deciding else State.SKIPPED

    def _success(self, item: Item, track: Track) -> Ending:
        pipeline = self._pipeline
        if self._only_output:
            step, key = self._only_output
            if key == RETURN_KEY:
                return (
                    SUCCEEDED,
                    track.entries[step] or encode_success(None),
                    track.keys[step],
                )
            value = step_xcom(item, pipeline, step, key)
            return SUCCEEDED, encode_success(None if value is NOTHING else value), ()
        xcoms = {}
        for name, (step, key) in pipeline.outputs.items():
            if track.states[step] == StepState.SUCCEEDED:
                value = step_xcom(item, pipeline, step, key)
                xcoms[name] = encode(None if value is NOTHING else value)
        return SUCCEEDED, encode_success(None, xcoms) if xcoms else None, tuple(xcoms)

    def _failure(self, item: Item, track: Track) -> str:
        """That of the first step that will be retried, or else of the first that has failed."""
        for state in _FAILED:
            if state in track.states and (entry := track.entries[track.states.index(state)]):
                return ItemFailure.decode(entry).encode(self._saved(item))
        # No step has failed, but a trigger rule needed the success of one that was skipped.
        step = self._steps[track.states.index(StepState.UPSTREAM_FAILED)]
        error = RuntimeError(f"The trigger rule {step.operator.trigger_rule} cannot be met.")
        return ItemFailure.of(item.arguments, error, self._try_number, step.name).encode(
            self._saved(item)
        )
