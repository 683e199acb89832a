"""The server's own secrets backend and environment, for the tasks of remote workers.

A task asks its worker's backend and environment first. Airflow's server then asks its own, and
last the store. A backend is user code, which the scheduler never runs. So a remote worker's request
is put aside, the server's own worker looks the secret up, and the request is handled again.
"""

import itertools
import secrets
from dataclasses import dataclass
from typing import Any

from turbofan.errors import Invalid
from turbofan.protocol.secrets import LookedUp, LookUp, LookUpKind
from turbofan.scheduler.connections import Envelope, Sender
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.inbox import Inbox, NotYet
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster

_ENVIRONMENT_PREFIX = {"Variable": "AIRFLOW_VAR_", "Connection": "AIRFLOW_CONN_"}


@dataclass
class _Waiting:
    order: LookUp
    request: Envelope
    sent_on: Sender | None = None


class ServersSecrets:
    def __init__(self, roster: Roster, inbox: Inbox) -> None:
        self._roster = roster
        self._inbox = inbox
        # A worker may send again an answer that it owed an earlier scheduler.
        self._ids = itertools.count(secrets.randbits(60))
        self._waiting: dict[int, _Waiting] = {}

    def find(self, tx: Transaction, kind: LookUpKind, name: str) -> dict[str, Any] | None:
        """The reply to the current request, or `None` if the store is to answer it."""
        request, settings = tx.envelope, tx.settings
        if not (request and tx.worker and tx.worker.info.kind == "remote"):
            return None
        if answer := request.looked_up:
            if answer.error:
                raise Invalid(f"The server cannot look up the {kind} {name!r}: {answer.error}")
            return answer.reply
        is_in_environment = _ENVIRONMENT_PREFIX[kind] + name.upper() in settings.environ
        if not (is_in_environment or settings.airflow.get("secrets", "backend")):
            return None
        order = LookUp(next(self._ids), kind, name)
        self._waiting[order.id] = _Waiting(order, request)
        raise NotYet

    def assign(self, tx: Transaction) -> None:
        """Send what is new, and what was sent on a connection that has closed since."""
        for waiting in self._waiting.values():
            if waiting.sent_on and waiting.sent_on.is_open:
                continue
            for worker in self._roster.workers.values():
                if worker.info.kind == "server" and worker.sender:
                    waiting.sent_on = worker.sender
                    self._roster.order(tx, worker.id, waiting.order)
                    break

    def answer(self, answer: LookedUp) -> None:
        waiting = self._waiting.pop(answer.id, None)
        # A remote worker that has reconnected has sent its request again.
        if waiting and waiting.request.sender.is_open:
            waiting.request.looked_up = answer
            self._inbox.submit(waiting.request)


@handles(LookedUp, read_only=True, reads_runs=False)
def looked_up(tx: Transaction, message: LookedUp, *, servers: ServersSecrets) -> None:
    servers.answer(message)
