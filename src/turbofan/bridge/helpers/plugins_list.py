"""A process that loads the plugins, and lists the parts of each that take effect here."""

import socket
from multiprocessing.connection import Connection
from typing import Any

import msgspec

from turbofan.bridge import sdk
from turbofan.protocol.dags import PLUGIN_PARTS, Plugin


def main(sock: socket.socket) -> None:
    loaded, errors = sdk.get_plugins()
    found = [
        Plugin(
            str(plugin.name),
            str(plugin.source),
            {part: list(map(_name, getattr(plugin, part))) for part in PLUGIN_PARTS},
        )
        for plugin in loaded
    ]
    found += (Plugin("", source, error=str(sdk.redact(text))) for source, text in errors.items())
    with Connection(sock.detach()) as connection:
        connection.send_bytes(msgspec.msgpack.encode(found))


def _name(part: Any) -> str:
    """Of a module, a function, a class or an instance."""
    named = part if hasattr(part, "__name__") else type(part)
    return ".".join(filter(None, (getattr(named, "__module__", ""), named.__name__)))
