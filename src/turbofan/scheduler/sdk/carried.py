"""The secrets that tasks have put into their data, which go with that data to whoever reads it."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from turbofan.core.model import Run
from turbofan.masking import finding
from turbofan.masking.masker import Masker
from turbofan.masking.names import Sensitive
from turbofan.protocol.secrets import SECRETS_FIELD, CarrySecrets
from turbofan.protocol.work import Grant
from turbofan.scheduler.sdk.registry import OK, Caller, Reply, answers_anyone
from turbofan.scheduler.transaction import Transaction
from turbofan.settings import Settings
from turbofan.store.secrets import carried
from turbofan.store.tasks.history import find_run_pk

CACHED_RUNS = 1000


class CarriedSecrets:
    """Most runs have none, and the cache lets their tasks learn that without a query."""

    def __init__(self, settings: Settings) -> None:
        self._sensitive = Sensitive.load(settings.airflow)
        self._by_run: dict[int, set[str]] = {}
        self._last_run: int | None = None
        """No later run has any, so a new run needs no query either."""
        self._lasting: Masker | None = None

    def add(self, tx: Transaction, run: int | None, secrets: Iterable[str]) -> None:
        if run is None:
            new = self._of_no_run(tx).learn(secrets)
        else:
            known = self._of_run(tx, run)
            new = sorted(set(secrets) - known)
            known.update(new)
            self._last_run = max(self._last_run or 0, run)
        if new:
            carried.add(tx.connection, tx.cipher, run, new)

    def with_grant(self, tx: Transaction, run: Run, grant: Grant) -> Grant:
        secrets = [
            *self._of_run(tx, run.id),
            *finding.in_params(self._sensitive, run.spec.params, run.conf),
            *self._of_no_run(tx).known_in(grant.context),
        ]
        return (
            replace(grant, context=grant.context | {SECRETS_FIELD: secrets}) if secrets else grant
        )

    def with_reply(
        self, tx: Transaction, caller: Caller | None, request: dict[str, Any], reply: Reply
    ) -> Reply:
        if caller and request["type"].startswith("TriggerDagRun"):
            self._pass_on(tx, caller.run, request)
        elif reply and (secrets := self._in_reply(tx, caller, request, reply)):
            return reply | {SECRETS_FIELD: secrets}
        return reply

    def _pass_on(self, tx: Transaction, source: Run, trigger: dict[str, Any]) -> None:
        """The triggered run did not exist when the worker told of the secrets in its conf."""
        if secrets := Masker.of(self._of_run(tx, source.id)).known_in(trigger.get("conf")):
            tx.flush()
            if run := find_run_pk(tx.connection, trigger["dag_id"], trigger["run_id"]):
                self.add(tx, run, secrets)

    def _in_reply(
        self, tx: Transaction, caller: Caller | None, request: dict[str, Any], reply: Reply
    ) -> list[str]:
        kind, dag_id, run_id = request["type"], request.get("dag_id"), request.get("run_id")
        if dag_id and (request.get("include_prior_dates") or kind.endswith("DagRun")):
            return Masker.of(carried.of_dag(tx.connection, tx.cipher, dag_id, None)).known_in(reply)
        if not (dag_id and "XCom" in kind):
            return self._of_no_run(tx).known_in(reply)
        # All of the run's, since the value may be a reference into an XCom backend.
        if caller and (dag_id, run_id) == (caller.run.dag_id, caller.run.run_id):
            return sorted(self._of_run(tx, caller.run.id))
        return sorted(carried.of_dag(tx.connection, tx.cipher, dag_id, run_id))

    def _of_run(self, tx: Transaction, run: int) -> set[str]:
        if run not in self._by_run:
            if len(self._by_run) == CACHED_RUNS:
                del self._by_run[next(iter(self._by_run))]
            if self._last_run is None:
                self._last_run = carried.last_run(tx.connection)
            is_new = run > self._last_run
            self._by_run[run] = set() if is_new else carried.of_runs(tx.connection, tx.cipher, run)
        return self._by_run[run]

    def _of_no_run(self, tx: Transaction) -> Masker:
        if self._lasting is None:
            self._lasting = Masker.of(carried.lasting(tx.connection, tx.cipher))
        return self._lasting


@answers_anyone(CarrySecrets)
def carry_secrets(
    tx: Transaction, caller: Caller | None, request: CarrySecrets, *, secrets: CarriedSecrets
) -> Reply:
    if request.outlives_run:
        secrets.add(tx, None, request.secrets)
    elif request.dag_id and request.run_id:
        if run := find_run_pk(tx.connection, request.dag_id, request.run_id):
            secrets.add(tx, run, request.secrets)
    elif caller:
        secrets.add(tx, caller.run.id, request.secrets)
    return OK
