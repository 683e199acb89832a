"""The Celery application that schedulers and workers share, and the form of its one task."""

import json
import socket
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from turbofan.errors import Invalid
from turbofan.settings import Settings

try:
    from celery import Celery
    from kombu.utils.url import parse_ssl_cert_reqs
except ImportError:
    raise Invalid("Celery is not installed. Run: pip install 'turbofan[celery]'") from None

TASK = "turbofan.start"
"""Its one argument is a `Start`, as JSON."""
SCHEMES = ("redis", "rediss", "sentinel", "amqp", "amqps", "sqs")
OPTIONS_SECTION = "celery_broker_transport_options"
TIMEOUT_S = 10
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_TLS_OPTIONS = (
    "ssl_ca_certs",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_cert_reqs",
    "ssl_check_hostname",
)


class _Application(Celery):  # type: ignore[misc]
    """Deaf to `CELERY_BROKER_URL` and `CELERY_RESULT_BACKEND`, which may be another program's."""

    backend_cls = "disabled"
    broker_url: str
    """Not among Celery's settings, which a worker tells its tools and Flower shows."""

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(url or self.broker_url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(url or self.broker_url, **options)


class Broker:
    def __init__(self, settings: Settings) -> None:
        """Checks the settings. Nothing connects yet."""
        urls = [_checked(url) for url in (settings.broker_url or "").strip().rstrip(";").split(";")]
        self.name = ";".join(f"{u.scheme}://{u.netloc.rpartition('@')[2]}{u.path}" for u in urls)
        """Holds no credentials."""
        self._passwords = {unquote(url.password) for url in urls if url.password}
        self.app = _Application("turbofan", set_as_current=False)
        self.app.broker_url = ";".join(map(_without_tls_options, urls))
        self.app.conf.update(
            broker_url=self.name,
            broker_use_ssl=_tls(urls[0]),
            broker_transport_options=_transport_options(urls[0].scheme, settings),
            broker_connection_timeout=TIMEOUT_S,
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,
            # RabbitMQ goes on delivering to a frozen worker until it has missed two of these.
            broker_heartbeat=TIMEOUT_S,
            accept_content=["json"],
            task_serializer="json",
            task_ignore_result=True,
            task_publish_retry=False,
            # Together, these leave a message to other workers while this one is full.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            # After a lost connection Celery would lower the prefetch, and raise it again from a
            # task's thread. On AMQP two threads then read one socket, and the worker may hang.
            worker_enable_prefetch_count_reduction=not urls[0].scheme.startswith("amqp"),
        )

    def connect(self) -> Any:
        """A new connection to publish on. Whoever meets an error on it drops it."""
        connection = self.app.connection_for_write()
        # One try for each of the URLs.
        retries = max(len(connection.alt) - 1, 0)
        connection.transport_options["max_retries"] = retries
        return connection.ensure_connection(max_retries=retries, reraise_as_library_errors=False)

    def explain(self, error: Exception) -> str:
        text = f"{type(error).__name__}: {error}"
        for password in self._passwords:
            text = text.replace(password, "***")
        return text


def queue_name(queue: str) -> str:
    # Airflow's workers may be listening to the same names on the same broker.
    return f"turbofan.{queue}"


def _checked(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        parts.port  # noqa: B018  (raises for a malformed one)
    except ValueError:
        parts = urlsplit("")
    has_host = parts.hostname or parts.scheme == "sqs"
    if parts.scheme not in SCHEMES or not has_host or "@" in parts.path:
        raise Invalid(
            "Celery needs TURBOFAN_BROKER_URL, like redis://:password@host:6379/0, "
            "amqp://user:password@host:5672/vhost, sentinel://host:26379 or sqs://. "
            "In a password, write / as %2F and ; as %3B."
        )
    return parts


def _without_tls_options(url: SplitResult) -> str:
    query = urlencode([pair for pair in parse_qsl(url.query) if not pair[0].startswith("ssl_")])
    return f"{url.scheme}://{url.netloc}{url.path}{'?' if query else ''}{query}"


def _tls(url: SplitResult) -> dict[str, Any] | None:
    """Left to itself, kombu accepts any certificate, and gives AMQP the options' Redis names."""
    given: dict[str, Any] = {k: v for k, v in parse_qsl(url.query) if k.startswith("ssl_")}
    if not given and url.scheme not in ("rediss", "amqps"):
        return None
    try:
        demand = parse_ssl_cert_reqs(given.get("ssl_cert_reqs", "required"))
    except KeyError:
        raise Invalid(
            "In TURBOFAN_BROKER_URL, ssl_cert_reqs is required, optional or none."
        ) from None
    checks_name = given.get("ssl_check_hostname", "").lower() != "false" and demand != ssl.CERT_NONE
    given["ssl_cert_reqs"] = demand
    if not url.scheme.startswith("amqp"):
        return given | {"ssl_check_hostname": checks_name}
    if unknown := sorted(given.keys() - _TLS_OPTIONS):
        raise Invalid(f"TURBOFAN_BROKER_URL has {unknown[0]}. Use: {', '.join(_TLS_OPTIONS)}.")
    options = {k.removeprefix("ssl_"): v for k, v in given.items() if k != "ssl_check_hostname"}
    return options | ({"server_hostname": url.hostname} if checks_name else {})


def _transport_options(scheme: str, settings: Settings) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for (section, key), text in settings.airflow.given().items():
        if section == OPTIONS_SECTION and text:
            given[key] = text
            if key != "master_name":
                with suppress(ValueError):
                    given[key] = json.loads(text.lower() if text in ("True", "False") else text)
    if scheme == "sqs":
        return given
    if scheme.startswith("amqp"):
        return {
            "confirm_publish": True,
            "write_timeout": TIMEOUT_S,
            "read_timeout": TIMEOUT_S,
        } | given
    if scheme == "sentinel" and "master_name" not in given:
        raise Invalid(f"A sentinel:// broker needs [{OPTIONS_SECTION}] master_name.")
    return {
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
        **given,
        # The scheduler sends again what is lost, so Redis need not list what has been delivered.
        # Keeping that list also ends Celery when a task outlives the connection that brought it.
        "ack_emulation": False,
        # Apart from the queues and the remote control of other Celery applications.
        "global_keyprefix": "turbofan:",
    }
