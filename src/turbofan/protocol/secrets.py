"""How the secrets in a task's data follow that data. `turbofan.masking` has the design."""

from typing import Any

from msgspec import Struct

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


def carry(secrets: list[str], **fields: Any) -> dict[str, Any]:
    return {"type": CarrySecrets.__name__, "secrets": secrets, **fields}
