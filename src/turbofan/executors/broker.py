"""The Celery application that schedulers and workers share, and the form of its one task."""

import socket
import ssl
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import msgspec

from turbofan.errors import Invalid
from turbofan.protocol.work import Start
from turbofan.settings import Settings

if TYPE_CHECKING:
    from celery import Celery

TASK = "turbofan.start"
SCHEMES = ("redis", "rediss", "amqp", "amqps")
TIMEOUT_S = 10
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Broker:
    def __init__(self, settings: Settings) -> None:
        """Checks the settings. Nothing connects yet."""
        url = (settings.broker_url or "").strip()
        try:
            parts = urlsplit(url)
            parts.port  # noqa: B018  (raises for a malformed one)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in SCHEMES or not parts.hostname or "@" in parts.path:
            raise Invalid(
                "Celery needs TURBOFAN_BROKER_URL, like redis://:password@host:6379/0 or "
                "amqp://user:password@host:5672/vhost. In a password, write / as %2F."
            )
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        """Holds no credentials."""
        self._password = unquote(parts.password or "")
        self._url = url
        self.app = _application(parts.scheme, parts.hostname)

    def connect(self) -> Any:
        """A new kombu connection. Whoever meets an error on it drops it and makes another."""
        # Given here, since Celery's setting yields to another application's CELERY_BROKER_URL.
        connection = self.app.connection_for_write(self._url)
        connection.connect()
        return connection

    def explain(self, error: Exception) -> str:
        text = f"{type(error).__name__}: {error}"
        return text.replace(self._password, "***") if self._password else text


def queue_name(queue: str) -> str:
    # Airflow's workers may be listening to the same names on the same broker.
    return f"turbofan.{queue}"


def pack(start: Start) -> list[Any]:
    """The task's arguments."""
    return [msgspec.to_builtins(start)]


def unpack(body: bytes | str) -> Start:
    """Read a message of Celery's protocol 2: `[args, kwargs, workflow]`, as JSON."""
    return msgspec.json.decode(body, type=tuple[tuple[Start], Any, Any])[0][0]


def _application(scheme: str, host: str) -> "Celery":
    try:
        from celery import Celery
    except ImportError:
        raise Invalid("Celery is not installed. Run: pip install 'turbofan[celery]'") from None
    options: dict[str, Any]
    if scheme.startswith("redis"):
        options = {
            # Else kombu would share its list of unacknowledged messages with other applications.
            "global_keyprefix": "turbofan:",
            "socket_timeout": TIMEOUT_S,
            "socket_connect_timeout": TIMEOUT_S,
            # A worker that waits for a message sends nothing, so only these show it that the
            # broker's machine has vanished.
            "socket_keepalive": True,
            "socket_keepalive_options": {
                getattr(socket, name): value
                for name, value in _KEEPALIVE.items()
                if hasattr(socket, name)
            },
        }
    else:
        options = {"confirm_publish": True, "write_timeout": TIMEOUT_S, "read_timeout": TIMEOUT_S}
    app = Celery("turbofan", set_as_current=False)
    app.conf.update(
        task_serializer="json",
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_timeout=TIMEOUT_S,
        broker_transport_options=options | {"max_retries": 0},
    )
    # Left to itself, kombu encrypts but accepts any certificate.
    if scheme == "rediss":
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    elif scheme == "amqps":
        app.conf.broker_use_ssl = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": host}
    return app
