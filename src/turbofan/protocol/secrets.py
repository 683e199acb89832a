"""Messages about secrets.

`CarrySecrets` makes the secrets in a task's data follow that data; `turbofan.masking` has the
design. `LookUp` is explained in `scheduler/workers/servers_secrets.py`.
"""

from typing import Any, Literal

from msgspec import Struct

from turbofan.protocol.messages import Order, Repeatable

LookUpKind = Literal["Variable", "Connection"]

SECRETS_FIELD = "turbofan.secrets"
"""In a grant's context or the reply to a request, the secrets that its data may hold."""


class CarrySecrets(Struct, tag=True):
    """Turbofan's own request, sent before data that holds these secrets is stored."""

    secrets: list[str]
    dag_id: str | None = None
    run_id: str | None = None
    """The run that the data belongs to, if that is not the caller's."""
    outlives_run: bool = False
    """The data belongs to an asset or is a Variable."""


class LookUp(Order):
    """A question for the server's secrets backend and environment. Answered by `LookedUp`."""

    id: int
    kind: LookUpKind
    name: str


class LookedUp(Repeatable[None]):
    id: int
    reply: dict[str, Any] | None = None
    """The reply for the SDK, or `None` if neither has the name."""
    error: str | None = None


def carry(secrets: list[str], **fields: Any) -> dict[str, Any]:
    return {"type": CarrySecrets.__name__, "secrets": secrets, **fields}
