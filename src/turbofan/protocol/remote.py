"""A remote worker's way to the scheduler: a WebSocket to any server, which relays its frames."""

import asyncio
import logging
import ssl
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from turbofan.errors import Invalid
from turbofan.protocol.channel import MAX_FRAME_BYTES
from turbofan.settings import Settings

if TYPE_CHECKING:
    from websockets.asyncio.client import ClientConnection

log = logging.getLogger(__name__)

PATH = "/api/turbofan/workers/link"
TOKEN_SETTING = "TURBOFAN_WORKER_TOKEN"
MIN_TOKEN_LENGTH = 16
OPEN_TIMEOUT_S = 5


def worker_token(settings: Settings) -> str | None:
    token = settings.environ.get(TOKEN_SETTING, "").strip()
    if token and (len(token) < MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable())):
        raise Invalid(
            f"{TOKEN_SETTING} must have at least {MIN_TOKEN_LENGTH} ASCII characters. "
            "Make one: python -c 'import secrets; print(secrets.token_urlsafe())'"
        )
    return token or None


class WebSocketChannel:
    def __init__(self, socket: "ClientConnection") -> None:
        self._socket = socket
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._sender = asyncio.create_task(self._send_all())

    def send(self, frame: bytes) -> None:
        self._outbox.put_nowait(frame)

    async def receive(self) -> bytes:
        from websockets import ConnectionClosed

        try:
            return await self._socket.recv(decode=False)
        except ConnectionClosed as error:
            raise ConnectionError(str(error)) from None

    def close(self) -> None:
        self._sender.cancel()
        # With no closing handshake, which a frozen server would never answer.
        self._socket.transport.abort()

    async def _send_all(self) -> None:
        from websockets import ConnectionClosed

        with suppress(ConnectionClosed):
            while True:
                await self._socket.send(await self._outbox.get())


class Servers:
    def __init__(self, urls: Sequence[str], token: str) -> None:
        self._urls = [_checked(url) for url in urls]
        self._token = token
        self._has_joined = False
        self._problems: dict[str, str] = {}

    async def dial(self) -> WebSocketChannel:
        """Ask all the servers at once, so that a frozen one costs no time, and take the first."""
        pending = {asyncio.create_task(self._connect(url)) for url in self._urls}
        errors: list[BaseException] = []
        try:
            while pending:
                done, _ = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                pending.remove(attempt := done.pop())
                if (error := attempt.exception()) is None:
                    self._has_joined = True
                    return attempt.result()
                errors.append(error)
        finally:
            for attempt in pending:
                if not attempt.cancel() and attempt.exception() is None:
                    attempt.result().close()
        raise next((error for error in errors if isinstance(error, Invalid)), errors[0])

    async def _connect(self, url: str) -> WebSocketChannel:
        from websockets import InvalidHandshake, InvalidStatus
        from websockets.asyncio.client import connect

        try:
            socket = await connect(
                f"ws{url.removeprefix('http')}{PATH}",
                additional_headers={"Authorization": f"Bearer {self._token}"},
                open_timeout=OPEN_TIMEOUT_S,
                max_size=MAX_FRAME_BYTES,
                compression=None,
                ping_interval=None,  # The link has a heartbeat of its own, from end to end.
            )
        except InvalidStatus as error:
            status = error.response.status_code
            is_ours = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.SERVICE_UNAVAILABLE)
            said = error.response.body.decode(errors="replace")[:300] if is_ours else ""
            problem = said or (
                f"It answered {status} to a WebSocket request. Check the URL, and that any proxy "
                "passes WebSockets on."
            )
            raise self._failure(url, problem, will_last=status < 500) from None
        except (OSError, EOFError, InvalidHandshake) as error:
            will_last = isinstance(error, ssl.SSLCertVerificationError)
            raise self._failure(url, str(error) or "It did not answer.", will_last) from None
        if self._problems.get(url) != "":
            log.info("Reached %s", url)
        self._problems[url] = ""
        return WebSocketChannel(socket)

    def _failure(self, url: str, problem: str, will_last: bool) -> Exception:
        # A worker that has joined may hold tasks, and one server set up wrongly must not end them.
        if will_last and not self._has_joined:
            return Invalid(f"Cannot join {url}: {problem}")
        if not self._problems.get(url):
            log.warning("Cannot join %s, and will keep trying: %s", url, problem)
        self._problems[url] = problem
        return ConnectionError(problem)


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        parts.port  # noqa: B018  (raises for a malformed one)
    except ValueError:
        parts = urlsplit("")
    is_plain = not (parts.username or parts.query or parts.fragment)
    if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
        raise Invalid("--server takes the URL of a Turbofan server, like https://host:8080.")
    return parts.geturl().rstrip("/")
