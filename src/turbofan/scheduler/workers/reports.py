"""Handlers of what workers say."""

from typing import Any

from turbofan import clock
from turbofan.core.model import Instance
from turbofan.core.outcomes import EndedTask, Succeeded
from turbofan.core.states import TaskState
from turbofan.errors import Invalid, Stale
from turbofan.protocol.work import (
    Claim,
    Draining,
    Finish,
    Gone,
    Goodbye,
    Grant,
    Heartbeat,
    Hello,
    Request,
    Started,
    TriggerEnded,
    Welcome,
)
from turbofan.scheduler import sdk
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.runs import assets
from turbofan.scheduler.turn import Caller, Turn, handles
from turbofan.scheduler.workers import grants
from turbofan.scheduler.workers.roster import Worker
from turbofan.store.runs import state_writes
from turbofan.store.tasks import streams, taskdata

_NOT_WANTED = "This attempt has ended or been replaced."


@handles(Hello)
def hello(turn: Turn, message: Hello) -> Welcome:
    assert turn.envelope
    if message.worker.kind == "server" and not turn.state.serving:
        # A command schedules only until a server comes.
        turn.state.stepping_down = True
    turn.state.roster.greet(turn, turn.envelope.sender, message)
    return Welcome(clock.now())


@handles(Heartbeat, read_only=True)
def heartbeat(turn: Turn, message: Heartbeat) -> None:
    """Any message shows that its worker lives."""


@handles(Draining)
def draining(turn: Turn, message: Draining) -> None:
    _worker(turn).draining = True
    turn.state.roster.update_routes(turn)


@handles(Goodbye)
def goodbye(turn: Turn, message: Goodbye) -> None:
    if turn.worker:
        turn.state.roster.remove(turn, turn.worker, "its worker stopped")


@handles(Claim)
def claim(turn: Turn, message: Claim) -> Grant:
    worker, callbacks = _worker(turn), turn.state.callbacks
    if message.attempt in callbacks.pending:
        if grant := callbacks.claim(turn, message.attempt, worker):
            return grant
    elif instance := turn.engine.claim(message.attempt, worker.id, message.process):
        with Blame(instance.run.dag_id, instance.run.run_id):
            return grants.for_attempt(turn, message.attempt, instance)
    raise Stale(_NOT_WANTED)


@handles(Request, read_only=True)
def request(turn: Turn, message: Request) -> dict[str, Any] | None:
    _worker(turn)
    caller = None if message.attempt is None else find_caller(turn, message.attempt)
    reply = sdk.answer(turn, caller, message.body)
    turn.changed |= not str(message.body.get("type")).startswith("Get")
    return reply


@handles(Started)
def started(turn: Turn, message: Started) -> None:
    if instance := _own_instance(turn, message.attempt):
        state_writes.update_instance(turn.connection, instance.key, startup=message.startup)
        turn.engine.world.touch(instance)
        turn.state.statistics.observe_startup(message.startup)


@handles(Finish)
def finish(turn: Turn, message: Finish) -> None:
    if not (own := _own_instance(turn, message.attempt)):
        raise Stale(_NOT_WANTED)
    if message.result and own.state is TaskState.RUNNING:
        sdk.answer(turn, find_caller(turn, message.attempt), message.result)
    outcome = message.outcome
    instance = turn.engine.finish(message.attempt, outcome, message.ran_hooks)
    if instance is None:
        return
    if message.rendered_map_index:
        turn.engine.record_map_label(instance, message.rendered_map_index)
    if isinstance(outcome, Succeeded):
        _record_success(turn, instance, outcome)
    elif instance.spec.stream and instance.state is TaskState.SKIPPED:
        streams.forget_checkpoints(turn.connection, [instance.key])


@handles(Gone)
def gone(turn: Turn, message: Gone) -> None:
    if message.attempt in turn.state.callbacks.pending:
        turn.state.callbacks.gone(turn, message.attempt, _worker(turn))
    elif _own_instance(turn, message.attempt):
        turn.engine.gone(message.attempt, message.cause)


@handles(TriggerEnded)
def trigger_ended(turn: Turn, message: TriggerEnded) -> None:
    if turn.state.triggers.workers.get(message.trigger) != _worker(turn).id:
        return
    turn.state.triggers.forget(message.trigger)
    instance = turn.engine.end_trigger(message.trigger, message.outcome)
    if instance and message.outcome == EndedTask("success"):
        outlets = [
            {"type": _OUTLET_TYPES[asset.kind], "name": asset.name, "uri": asset.uri}
            for asset in instance.spec.outlets
        ]
        _record_success(turn, instance, Succeeded(outlets))


_OUTLET_TYPES = {
    "asset": "Asset",
    "alias": "AssetAlias",
    "name_ref": "AssetNameRef",
    "uri_ref": "AssetUriRef",
}


def find_caller(turn: Turn, attempt_id: str) -> Caller:
    """Who an id speaks for. It is good only from the worker that holds it, while it lives."""
    worker, state = _worker(turn), turn.state
    instance = _own_instance(turn, attempt_id)
    if instance and instance.attempt:
        if instance.attempt.revoked:
            raise Stale(f"This attempt was stopped: {instance.attempt.revoked}.")
        if not instance.attempt.claimed:
            raise Stale(_NOT_WANTED)
    elif state.triggers.workers.get(attempt_id) == worker.id:
        instance = turn.engine.world.triggers.get(attempt_id)
    if instance:
        return Caller(attempt_id, instance.run, instance.task_id, instance.map_index, instance)
    callback = state.callbacks.pending.get(attempt_id)
    if callback and callback.claimed and callback.worker == worker.id:
        key = callback.order.key
        return Caller(attempt_id, callback.run, key.task_id, key.map_index, None)
    raise Stale(_NOT_WANTED)


def _record_success(turn: Turn, instance: Instance, outcome: Succeeded) -> None:
    assets.record_events(turn, instance, outcome)
    if instance.spec.stream:
        streams.forget_checkpoints(turn.connection, [instance.key])
    # "Retry failed items" needs a stream's checkpoints, which are task state.
    if turn.state.clears_state_on_success and not (
        instance.spec.stream and streams.has_failed_items(turn.connection, instance.key)
    ):
        taskdata.clear_task_state(turn.connection, *instance.key)


def _worker(turn: Turn) -> Worker:
    if turn.worker is None:
        raise Invalid("Only a worker that has said Hello may send this.")
    return turn.worker


def _own_instance(turn: Turn, attempt_id: str) -> Instance | None:
    instance = turn.engine.world.attempts.get(attempt_id)
    if instance and instance.attempt and instance.attempt.worker == _worker(turn).id:
        return instance
    return None
