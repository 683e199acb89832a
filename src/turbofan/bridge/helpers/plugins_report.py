"""A process that loads the plugins, and says which of their parts will not take effect."""

import socket
from collections.abc import Iterator
from multiprocessing.connection import Connection

import msgspec
from airflow.sdk.listener import get_listener_manager

from turbofan.bridge import sdk

WEB_PARTS = (
    "appbuilder_menu_items",
    "appbuilder_views",
    "external_views",
    "fastapi_apps",
    "fastapi_root_middlewares",
    "flask_blueprints",
    "react_apps",
)
EVENTS_SENT = ("on_starting", "before_stopping", "on_task_instance_", "on_dag_run_")


def main(sock: socket.socket) -> None:
    with Connection(sock.detach()) as connection:
        connection.send_bytes(msgspec.msgpack.encode(list(findings())))


def findings() -> Iterator[tuple[str, str]]:
    plugins, errors = sdk.get_plugins()
    for source, error in errors.items():
        yield f"plugin {source}", f"It failed to load: {error}"
    for plugin in plugins:
        if parts := [part for part in WEB_PARTS if getattr(plugin, part, None)]:
            yield (
                f"plugin {plugin.name}",
                f"Its {', '.join(parts)} extend Airflow's web server, and are not served.",
            )
    for event, hook in sorted(vars(get_listener_manager().hook).items()):
        if not event.startswith(EVENTS_SENT) and hook.get_hookimpls():
            yield f"listener {event}", "It is never called. Task and DAG run listeners are."
