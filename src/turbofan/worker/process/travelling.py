"""Finds the secrets in a process's requests and in their replies. See `turbofan.masking`."""

from typing import Any

from turbofan.masking import finding
from turbofan.masking.masker import Masker
from turbofan.masking.names import Sensitive
from turbofan.protocol import control
from turbofan.protocol.secrets import SECRETS_FIELD, CarrySecrets, carry


def notices(masker: Masker, body: dict[str, Any]) -> list[dict[str, Any]]:
    """The requests that tell the scheduler of the known secrets which this request would store."""
    kind = str(body.get("type"))
    if kind.startswith("Get") or kind in control.UNANSWERED or kind == CarrySecrets.__name__:
        return []
    if not (secrets := masker.known_in(body)):
        return []
    if kind == "PutVariable":
        # Any reader recognises these from the Variable itself, so they need not be kept.
        evident = set(finding.in_variable(masker.sensitive, body["key"], body.get("value")))
        secrets = [secret for secret in secrets if secret not in evident]
        return [carry(secrets, outlives_run=True)] if secrets else []
    if "Asset" in kind:
        return [carry(secrets, outlives_run=True)]
    if kind == "SetXCom":
        return [carry(secrets, dag_id=body.get("dag_id"), run_id=body.get("run_id"))]
    in_events = masker.known_in(body.get("outlet_events"))
    return [carry(secrets), *([carry(in_events, outlives_run=True)] if in_events else [])]


def in_reply(sensitive: Sensitive, reply: dict[str, Any]) -> list[str]:
    secrets = list(reply.get(SECRETS_FIELD, ()))
    if reply.get("type") == "ConnectionResult":
        fields = (reply.get(name) for name in ("host", "password", "extra"))
        secrets += finding.in_connection(sensitive, *fields)
    elif reply.get("type") == "VariableResult":
        secrets += finding.in_variable(sensitive, reply["key"], reply.get("value"))
    return secrets
