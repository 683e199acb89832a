"""The life of a task instance from the gate onwards: tries, attempts, deferrals and retries."""

import math
import zlib
from typing import Any

from turbofan.core.effects import (
    CancelTrigger,
    EndedTry,
    KillAttempt,
    LaunchAttempt,
    Notify,
    RunTrigger,
)
from turbofan.core.model import Attempt, Deferral, Instance, Pause, Run, TaskNode
from turbofan.core.outcomes import (
    AwaitsInput,
    Deferred,
    EndedTask,
    Failed,
    Fired,
    Outcome,
    Rescheduled,
    Skipped,
    Succeeded,
    TriggerOutcome,
)
from turbofan.core.spec import TriggerSpec
from turbofan.core.states import FINISHED, RunCause, RunState, TaskState
from turbofan.core.timers import after
from turbofan.core.world import World

MOST_PAUSES = 20
"""Of a try that pauses more often, only the first ones and the latest are kept."""

IN_FLIGHT = frozenset(
    {
        TaskState.RUNNING,
        TaskState.RESTARTING,
        TaskState.DEFERRED,
        TaskState.AWAITING_INPUT,
        TaskState.UP_FOR_RESCHEDULE,
    }
)


def schedule(world: World, instance: Instance, cause: str) -> None:
    instance.scheduled_at = world.now
    instance.due = instance.waited_for = None
    world.move(instance, TaskState.SCHEDULED, cause)
    world.gate.enqueue(instance)


def launch(world: World, instance: Instance) -> None:
    """Start an instance that the gate has just admitted."""
    task = instance.spec
    if task.is_empty:
        succeed_without_process(world, instance)
        world.gate.release(instance)
        return
    is_new_try = not instance.try_open
    _open_try(instance)
    instance.queued_at = world.now
    if task.start_trigger and is_new_try:
        instance.start_date = world.now
        _defer(world, instance, task.start_trigger)
        world.gate.release(instance)
        return
    instance.attempt = attempt = Attempt(world.new_id())
    world.attempts[attempt.id] = instance
    instance.run.live_attempts += 1
    world.move(instance, TaskState.QUEUED, "admitted")
    world.effects.commands.append(LaunchAttempt(instance, attempt))


def succeed_without_process(world: World, instance: Instance) -> None:
    _open_try(instance)
    world.move(instance, TaskState.SUCCESS, "it has nothing to do")


def claim(world: World, attempt_id: str, worker: str, process: Any) -> Instance | None:
    """Let one worker run an attempt. That worker may ask again, since replies can be lost."""
    instance = world.attempts.get(attempt_id)
    attempt = instance.attempt if instance else None
    if not instance or not attempt or attempt.revoked or attempt.worker not in (None, worker):
        return None
    if attempt.claimed:
        return instance if instance.state is TaskState.RUNNING else None
    attempt.worker, attempt.claimed = worker, True
    instance.process = process
    instance.start_date = instance.start_date or world.now
    instance.end_date = None
    if instance.deferral is None:
        # A new try deletes the last try's XComs, so forget what was learnt from them.
        instance.output_length = instance.skips = None
    world.move(instance, TaskState.RUNNING, "a worker started it")
    return instance


def finish(world: World, attempt_id: str, outcome: Outcome, ran_hooks: bool) -> Instance | None:
    """Apply what a task reported. Returns its instance unless the report came late or twice."""
    instance = world.attempts.get(attempt_id)
    if not instance or not instance.attempt:
        return None
    instance.attempt.ran_hooks = ran_hooks
    world.touch(instance)
    if instance.attempt.revoked or instance.state is not TaskState.RUNNING:
        return None
    instance.deferral = None
    match outcome:
        case Succeeded():
            world.move(instance, TaskState.SUCCESS, "the task returned")
        case Skipped():
            world.move(instance, TaskState.SKIPPED, "the task skipped itself")
        case Failed():
            _fail(world, instance, outcome)
        case Deferred():
            _defer(world, instance, outcome.trigger)
        case AwaitsInput(method, kwargs, timeout_s):
            resumption = TriggerSpec("", None, method, kwargs, timeout_s)
            instance.deferral = Deferral(world.new_id(), resumption, awaits_input=True)
            _pause(world, instance, TaskState.AWAITING_INPUT, "it has asked a question")
            world.set_due(instance, None if timeout_s is None else after(world.now, timeout_s))
        case Rescheduled():
            instance.reschedules += 1
            instance.first_poke_at = instance.first_poke_at or instance.start_date
            instance.end_date = world.now
            _pause(world, instance, TaskState.UP_FOR_RESCHEDULE, "the task asked to go on later")
            world.set_due(instance, outcome.at)
    return instance


def gone(world: World, attempt_id: str, cause: str) -> None:
    """Nothing of an attempt is left, so what it held is free and the next one may start."""
    instance = world.attempts.get(attempt_id)
    if not instance or not (attempt := instance.attempt):
        return
    if instance.state is TaskState.RUNNING:
        instance.deferral = None
        world.effects.lost.append(instance)
        _fail(world, instance, Failed(retry=True, cause=cause))
    _forget_attempt(world, instance)
    if instance.state is TaskState.QUEUED:
        schedule(world, instance, f"it never started: {cause}")
    elif instance.state is TaskState.RESTARTING:
        world.move(instance, TaskState.NONE, instance.cause)
    elif not attempt.ran_hooks and instance.state in (TaskState.FAILED, TaskState.UP_FOR_RETRY):
        _notify(world, instance)
    world.to_judge.append(instance)


def end_trigger(world: World, trigger_id: str, outcome: TriggerOutcome) -> Instance | None:
    instance = world.triggers.pop(trigger_id, None)
    if not instance or not instance.deferral:
        return None
    instance.due = None
    if not isinstance(outcome, EndedTask):
        instance.deferral.result = outcome
        world.touch(instance)
        world.to_judge.append(instance)
        return instance
    instance.deferral = None
    if outcome.state == "failed":
        _fail(world, instance, Failed(retry=True, cause="its trigger failed it"))
    else:
        world.move(instance, TaskState(outcome.state), "its trigger ended it")
    if instance.attempt is None:
        world.gate.release(instance)
    _notify(world, instance)
    return instance


def take_answer(world: World, instance: Instance) -> None:
    """The core does not keep the answer, which the task gets from the store when it resumes."""
    assert instance.deferral
    instance.deferral.result, instance.due = Fired(None), None
    world.touch(instance)
    world.to_judge.append(instance)


def resume_if_over(world: World, instance: Instance) -> None:
    deferral = instance.deferral
    assert deferral
    if not deferral.is_over and instance.due and instance.due <= world.now:
        deferral.timed_out = True
        _stop_trigger(world, deferral, by_user=False)
    if deferral.is_over and deferral.awaits_input:
        schedule(world, instance, "nobody answered" if deferral.timed_out else "it was answered")
    elif deferral.is_over:
        schedule(
            world, instance, "its deferral timed out" if deferral.timed_out else "its trigger ended"
        )


def impose(
    world: World, instance: Instance, state: TaskState, cause: str, halted: bool = False
) -> None:
    """End an instance from outside, whatever it is doing."""
    _interrupt(world, instance, cause)
    if state is TaskState.REMOVED:
        instance.output_length = None
    world.move(instance, state, cause, halted)


def announce_mark(world: World, instance: Instance) -> None:
    """A running task that is failed is announced by `gone` instead, with all its callbacks."""
    attempt = instance.attempt
    if not (instance.state is TaskState.FAILED and attempt and not attempt.ran_hooks):
        _notify(world, instance, is_mark=True)


def reset(world: World, instance: Instance, cause: str) -> None:
    """Make an instance run again, with its retries renewed."""
    was_running = instance.state in (TaskState.RUNNING, TaskState.RESTARTING)
    if instance.try_number:
        ended = instance.state if instance.state in FINISHED else TaskState.FAILED
        why = cause if instance.try_open else instance.cause
        _archive_try(world, instance, ended, why, is_cleared=True)
    _interrupt(world, instance, cause)
    instance.max_tries = instance.try_number + instance.spec.retries
    instance.try_open = False
    instance.scheduled_at = instance.queued_at = instance.start_date = instance.end_date = None
    instance.due = instance.first_poke_at = instance.skips = None
    instance.reschedules, instance.pauses = 0, ()
    world.move(instance, TaskState.RESTARTING if was_running else TaskState.NONE, cause)
    world.to_judge.append(instance)


def take_back(world: World, instance: Instance, cause: str) -> None:
    """Undo what was decided about an instance that has run no code. That spends no try."""
    if instance.try_open or instance.state is TaskState.SUCCESS:
        instance.try_number -= 1
    _interrupt(world, instance, cause)
    instance.try_open = False
    instance.scheduled_at = instance.queued_at = instance.start_date = instance.end_date = None
    instance.pauses = ()
    world.move(instance, TaskState.NONE, cause)


def halt(world: World, run: Run, cause: str, *, teardowns: bool) -> None:
    """Fail what has started and skip the rest. Teardowns are left to run, unless told."""
    for instance in halting(run, teardowns=teardowns):
        state = TaskState.FAILED if instance.state in IN_FLIGHT else TaskState.SKIPPED
        impose(world, instance, state, cause, halted=True)


def halting(run: Run, *, teardowns: bool) -> list[Instance]:
    return [
        instance
        for node in run.nodes.values()
        if teardowns or not _has_something_to_tear_down(node)
        for instance in node.instances.values()
        if instance.state not in FINISHED
    ]


def _has_something_to_tear_down(node: TaskNode) -> bool:
    if not node.vertex.spec.is_teardown:
        return False
    setups = [node.run.node(parent) for parent in node.vertex.parents if parent.spec.is_setup]
    states = {instance.state for setup in setups for instance in setup.instances.values()}
    return not setups or not states.isdisjoint(FINISHED | IN_FLIGHT)


def retry_delay_s(instance: Instance) -> float:
    task = instance.spec
    if task.retry_backoff <= 0 or task.retry_backoff == 1:
        return task.retry_delay_s
    try:
        least = math.ceil(task.retry_delay_s * task.retry_backoff ** float(instance.try_number - 1))
    except OverflowError:
        least = math.ceil(task.max_retry_delay_s) if task.retry_delay_s else 0
    least = max(least, 1)
    # Spread over [least, 2 * least), the same way each time, so that retries do not come at once.
    spread = zlib.crc32(f"{instance.ref} {instance.run.run_id} {instance.try_number}".encode())
    return min(least + spread % least, task.max_retry_delay_s)


def _open_try(instance: Instance) -> None:
    if not instance.try_open:
        instance.try_open = True
        instance.try_number += 1
        instance.start_date = instance.end_date = None
        instance.pauses = ()


def _fail(world: World, instance: Instance, failure: Failed) -> None:
    if not failure.retry or instance.try_number > instance.max_tries:
        world.move(instance, TaskState.FAILED, failure.cause)
        run = instance.run
        if run.spec.fail_fast and not instance.spec.is_teardown:
            run.verdict, run.cause_code = RunState.FAILED, RunCause.FAIL_FAST
            run.cause = f"{RunCause.FAIL_FAST}: '{instance.spec.task_id}' failed"
            world.effects.runs[run] = None
            halt(world, run, run.cause, teardowns=False)
        return
    instance.end_date = world.now
    instance.try_open = False
    _archive_try(world, instance, TaskState.FAILED, failure.cause, is_cleared=False)
    world.move(instance, TaskState.UP_FOR_RETRY, failure.cause)
    delay = retry_delay_s(instance) if failure.retry_delay_s is None else failure.retry_delay_s
    world.set_due(instance, after(world.now, delay))
    instance.fresh_after = instance.due


def _defer(world: World, instance: Instance, trigger: TriggerSpec) -> None:
    instance.deferral = deferral = Deferral(world.new_id(), trigger)
    world.triggers[deferral.id] = instance
    _pause(world, instance, TaskState.DEFERRED, f"it waits for {trigger.classpath}")
    if trigger.timeout_s is not None:
        world.set_due(instance, after(world.now, trigger.timeout_s))
    world.effects.commands.append(RunTrigger(instance, deferral))


def _pause(world: World, instance: Instance, state: TaskState, cause: str) -> None:
    pause = Pause(state, instance.scheduled_at, instance.queued_at, instance.waited_for, world.now)
    instance.pauses = (*instance.pauses[: MOST_PAUSES - 1], pause)
    world.move(instance, state, cause)


def _interrupt(world: World, instance: Instance, cause: str) -> None:
    world.gate.withdraw(instance)
    if instance.deferral:
        _stop_trigger(world, instance.deferral, by_user=True)
        instance.deferral = None
    attempt = instance.attempt
    if attempt is None:
        world.gate.release(instance)
    elif not attempt.claimed:
        _forget_attempt(world, instance)
    elif not attempt.revoked:
        attempt.revoked = cause
        # One that has reported is only running its callbacks, and ends by itself.
        if instance.state is TaskState.RUNNING:
            world.effects.commands.append(KillAttempt(attempt))


def _stop_trigger(world: World, deferral: Deferral, *, by_user: bool) -> None:
    if world.triggers.pop(deferral.id, None):
        world.effects.commands.append(CancelTrigger(deferral.id, by_user))


def _forget_attempt(world: World, instance: Instance) -> None:
    assert instance.attempt
    del world.attempts[instance.attempt.id]
    instance.attempt = None
    instance.run.live_attempts -= 1
    world.gate.release(instance)
    world.touch(instance)
    world.to_review[instance.run] = None


def _archive_try(
    world: World, instance: Instance, state: TaskState, cause: str, is_cleared: bool
) -> None:
    end_date = instance.end_date or world.now
    world.effects.ended_tries.append(
        EndedTry(
            instance, instance.try_number, state, cause, instance.start_date, end_date, is_cleared
        )
    )


def _notify(world: World, instance: Instance, is_mark: bool = False) -> None:
    task = instance.spec
    failed = instance.state in (TaskState.FAILED, TaskState.UP_FOR_RETRY)
    if task.has_failure_hooks if failed else task.has_success_hooks:
        world.effects.commands.append(
            Notify(
                instance.run, instance, instance.state, instance.cause, instance.try_number, is_mark
            )
        )
