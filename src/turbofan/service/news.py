"""What the main process tells a child, as lines of JSON on the child's standard input.

The first news says that the store is ready.
The end of that input means that the main process is stopping or dead, and the child must go.
"""

from msgspec import Struct

BAD_SETTINGS = 2
"""A child's exit status when starting it again would not help."""


class News(Struct, frozen=True):
    scheduler: tuple[str, int, str] | None = None
    """Its host, port and token. So the worker needs no access to the store."""
    is_leading: bool = False
    stop_within_s: float | None = None
