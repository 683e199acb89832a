"""Task logs on their way into the store."""

from turbofan.protocol.messages import Repeatable
from turbofan.protocol.work import InstanceKey


class AppendLog(Repeatable[None]):
    key: InstanceKey
    try_number: int
    name: str
    """Unique to this chunk."""
    size: int
    data: bytes
    """`size` bytes of whole lines, compressed with zlib."""
