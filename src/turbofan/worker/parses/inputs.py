"""What a parse read, and whether it is still the same."""

import asyncio
from dataclasses import dataclass
from typing import Any

from turbofan.errors import TurbofanError
from turbofan.protocol.link import Link
from turbofan.protocol.reads import Read, first_change
from turbofan.protocol.work import Request


@dataclass(frozen=True, slots=True)
class Lookup:
    """A request for a Variable or a Connection, and the answer that the parse got."""

    request: dict[str, Any]
    reply: dict[str, Any] | None

    def __str__(self) -> str:
        if "conn_id" in self.request:
            return f"Connection {self.request['conn_id']!r}"
        if "key" in self.request:
            return f"Variable {self.request['key']!r}"
        return "the list of Variables"

    async def has_changed(self, link: Link) -> bool:
        try:
            return await link.call(Request(None, self.request)) != self.reply
        except TurbofanError:
            return True


@dataclass(frozen=True, slots=True)
class ParseInputs:
    reads: tuple[Read, ...] = ()
    lookups: tuple[Lookup, ...] = ()
    unchecked: str | None = None
    """What else the parse used, which cannot be checked."""

    def changed_path(self) -> str | None:
        return first_change(self.reads)

    async def changed_lookup(self, link: Link) -> str | None:
        if not self.lookups:
            return None
        changes = await asyncio.gather(*(lookup.has_changed(link) for lookup in self.lookups))
        return str(self.lookups[changes.index(True)]) if any(changes) else None
