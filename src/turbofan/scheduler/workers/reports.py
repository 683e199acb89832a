"""Handlers of what workers say."""

from typing import Any

from turbofan import clock
from turbofan.core.engine import Engine
from turbofan.core.model import Instance
from turbofan.core.outcomes import EndedTask, Succeeded
from turbofan.core.states import TaskState
from turbofan.errors import Invalid, Stale
from turbofan.protocol.callbacks import CallbackFailed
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
from turbofan.scheduler.admin.stats import Statistics
from turbofan.scheduler.connections import KnownWorker
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs import assets, marks
from turbofan.scheduler.runs.depends_on_past import PastRuns
from turbofan.scheduler.sdk import questions
from turbofan.scheduler.sdk.carried import CarriedSecrets
from turbofan.scheduler.sdk.registry import Caller, SdkRequests
from turbofan.scheduler.sdk.xcom_cache import XComCache
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers import grants
from turbofan.scheduler.workers.callback_failures import CallbackFailures
from turbofan.scheduler.workers.callbacks import Callbacks
from turbofan.scheduler.workers.deferrals import TriggerPlacement
from turbofan.scheduler.workers.membership import Membership
from turbofan.scheduler.workers.watchers import Watchers, is_watcher
from turbofan.settings import configured_dialect
from turbofan.store.runs import state_writes

_NOT_WANTED = "This attempt has ended or been replaced."


@handles(Hello)
def hello(tx: Transaction, message: Hello, *, membership: Membership) -> Welcome:
    assert tx.envelope
    dialect = configured_dialect(tx.settings.environ) or 3
    if message.worker.kind == "remote" and message.worker.dialect != dialect:
        raise Invalid(
            f"The server's TURBOFAN_DIALECT is {dialect}, and this worker's is "
            f"{message.worker.dialect}, so they would read DAG files differently. Set both alike."
        )
    membership.greet(tx, tx.envelope.sender, message)
    return Welcome(clock.now())


@handles(Heartbeat, read_only=True, reads_runs=False)
def heartbeat(tx: Transaction, message: Heartbeat) -> None:
    """Any message shows that its worker lives."""


@handles(Draining)
def draining(tx: Transaction, message: Draining, *, membership: Membership) -> None:
    _worker(tx).draining = True
    membership.update_routes(tx)


@handles(Goodbye)
def goodbye(tx: Transaction, message: Goodbye, *, membership: Membership) -> None:
    if tx.worker:
        membership.remove(tx, tx.worker, "its worker stopped")


@handles(Claim, reads_runs=False)
def claim(
    tx: Transaction,
    message: Claim,
    *,
    callbacks: Callbacks,
    cache: XComCache,
    past_runs: PastRuns,
    secrets: CarriedSecrets,
) -> Grant:
    worker = _worker(tx)
    if message.attempt in callbacks.pending:
        if grant := callbacks.claim(tx, message.attempt, worker):
            return secrets.with_grant(tx, callbacks.pending[message.attempt].run, grant)
    elif instance := tx.engine.claim(message.attempt, worker.id, message.process):
        with Blame(instance.run.dag_id, instance.run.run_id):
            grant = grants.for_attempt(tx, cache, past_runs, message.attempt, instance)
            return secrets.with_grant(tx, instance.run, grant)
    raise Stale(_NOT_WANTED)


@handles(Request, read_only=True, reads_runs=False)
def request(
    tx: Transaction,
    message: Request,
    *,
    sdk: SdkRequests,
    triggers: TriggerPlacement,
    callbacks: Callbacks,
    secrets: CarriedSecrets,
) -> dict[str, Any] | None:
    _worker(tx)
    asker = message.attempt
    of_watcher = asker is not None and is_watcher(asker)
    caller = None if asker is None or of_watcher else find_caller(tx, triggers, callbacks, asker)
    reply = sdk.answer(tx, caller, message.body, of_watcher=of_watcher)
    tx.changed |= not str(message.body.get("type")).startswith("Get")
    return secrets.with_reply(tx, caller, message.body, reply)


@handles(Started, reads_runs=False)
def started(tx: Transaction, message: Started, *, statistics: Statistics) -> None:
    if instance := _own_instance(tx, message.attempt):
        state_writes.put_startup(tx.connection, instance.key, message.startup)
        tx.engine.touch(instance)
        if not message.is_correction:
            statistics.observe_startup(message.startup)


@handles(Finish, reads_runs=False)
def finish(
    tx: Transaction,
    message: Finish,
    *,
    sdk: SdkRequests,
    triggers: TriggerPlacement,
    callbacks: Callbacks,
) -> None:
    if not (own := _own_instance(tx, message.attempt)):
        raise Stale(_NOT_WANTED)
    if message.result and own.state is TaskState.RUNNING:
        sdk.answer(tx, find_caller(tx, triggers, callbacks, message.attempt), message.result)
    outcome = message.outcome
    instance = tx.engine.finish(message.attempt, outcome, message.ran_hooks)
    if instance is None:
        return
    if message.rendered_map_index:
        tx.engine.record_map_label(instance, message.rendered_map_index)
    if isinstance(outcome, Succeeded):
        _record_success(tx, instance, outcome)
    elif instance.state is TaskState.AWAITING_INPUT:
        questions.resume_if_answered(tx, instance)
    elif instance.spec.stream and instance.state is TaskState.SKIPPED:
        marks.forget_checkpoints(tx, instance)


@handles(CallbackFailed, reads_runs=False)
def callback_failed(
    tx: Transaction, message: CallbackFailed, *, callbacks: Callbacks, failures: CallbackFailures
) -> None:
    callback = callbacks.pending.get(message.attempt)
    if callback and callback.claimed and callback.worker == _worker(tx).id:
        callbacks.fail(tx, message.attempt, message.number, message.failure)
    elif instance := _own_instance(tx, message.attempt):
        failures.add_of_task(tx, f"{message.attempt}:{message.number}", instance, message.failure)


@handles(Gone, reads_runs=False)
def gone(tx: Transaction, message: Gone, *, callbacks: Callbacks) -> None:
    if message.attempt in callbacks.pending:
        callbacks.gone(tx, message.attempt, _worker(tx), message.is_returned)
    elif _own_instance(tx, message.attempt):
        tx.engine.gone(message.attempt, message.cause)


def holds_nothing_up(engine: Engine, message: Gone) -> bool:
    """Whether the report can wait for another commit, as it can in the middle of a chain."""
    instance = engine.world.attempts.get(message.attempt)
    if instance is None or instance.state is not TaskState.SUCCESS:
        return False
    counts = instance.run.counts
    run_goes_on = counts[TaskState.QUEUED] or counts[TaskState.RUNNING]
    return bool(run_goes_on) and not any(pool.lines for pool in engine.world.gate.pools.values())


@handles(TriggerEnded, reads_runs=False)
def trigger_ended(
    tx: Transaction, message: TriggerEnded, *, triggers: TriggerPlacement, watchers: Watchers
) -> None:
    watchers.end(tx, message.trigger, _worker(tx), message.outcome)
    if triggers.workers.get(message.trigger) != _worker(tx).id:
        return
    triggers.forget(message.trigger)
    instance = tx.engine.end_trigger(message.trigger, message.outcome)
    if instance and message.outcome == EndedTask("success"):
        outlets = [
            {"type": _OUTLET_TYPES[asset.kind], "name": asset.name, "uri": asset.uri}
            for asset in instance.spec.outlets
        ]
        _record_success(tx, instance, Succeeded(outlets))


_OUTLET_TYPES = {
    "asset": "Asset",
    "alias": "AssetAlias",
    "name_ref": "AssetNameRef",
    "uri_ref": "AssetUriRef",
}


def find_caller(
    tx: Transaction, triggers: TriggerPlacement, callbacks: Callbacks, attempt_id: str
) -> Caller:
    """Who an id speaks for. It is good only from the worker that holds it, while it lives."""
    worker = _worker(tx)
    instance = _own_instance(tx, attempt_id)
    if instance and instance.attempt:
        if instance.attempt.revoked:
            raise Stale(f"This attempt was stopped: {instance.attempt.revoked}.")
        if not instance.attempt.claimed:
            raise Stale(_NOT_WANTED)
    elif triggers.workers.get(attempt_id) == worker.id:
        instance = tx.engine.world.triggers.get(attempt_id)
    if instance:
        return Caller(attempt_id, instance.run, instance.task_id, instance.map_index, instance)
    callback = callbacks.pending.get(attempt_id)
    if callback and callback.claimed and callback.worker == worker.id:
        key = callback.order.key
        return Caller(attempt_id, callback.run, key.task_id, key.map_index, None)
    raise Stale(_NOT_WANTED)


def _record_success(tx: Transaction, instance: Instance, outcome: Succeeded) -> None:
    assets.record_events(tx, instance, outcome)
    marks.forget_state(tx, [instance])


def _worker(tx: Transaction) -> KnownWorker:
    if tx.worker is None:
        raise Invalid("Only a worker that has said Hello may send this.")
    return tx.worker


def _own_instance(tx: Transaction, attempt_id: str) -> Instance | None:
    instance = tx.engine.world.attempts.get(attempt_id)
    if instance and instance.attempt and instance.attempt.worker == _worker(tx).id:
        return instance
    return None
