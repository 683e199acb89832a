"""What is said to the process that runs a provider's remote log handler. Logs go through files."""

from msgspec import Struct


class Opening(Struct, frozen=True):
    """The helper's first message. It is answered with that Connection as JSON, or with nothing."""

    conn_id: str = ""
    error: str | None = None


class Transfer(Struct, frozen=True):
    path: str
    """Below `[logging] remote_base_log_folder`."""
    file: str
    upload_from: int | None = None
    """Upload the file, of which so many bytes went up earlier. `None` downloads into the file."""


class Transferred(Struct, frozen=True):
    start: int = 0
    """Where an uploaded log begins in the remote file, to which handlers append."""
    error: str | None = None
