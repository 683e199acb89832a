"""The door for remote workers. Any server relays their frames to the scheduler."""

import asyncio
import hmac
from contextlib import suppress
from http import HTTPStatus

import msgspec
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from fastapi.responses import PlainTextResponse

from turbofan.errors import Invalid
from turbofan.protocol import callbacks, logs, remote, work
from turbofan.protocol import channel as wire
from turbofan.protocol.blocking import CONNECT_TIMEOUT_S
from turbofan.protocol.channel import Channel, TcpChannel
from turbofan.scheduler.dialing import find_holder
from turbofan.store.cluster.lease import Holder
from turbofan.store.database import Database

router = APIRouter()

LEASE_POLL_S = 2

# The scheduler trusts whoever reaches it, so a worker's token must not open its commands.
RELAYED = {
    message.__name__
    for message in (
        work.Heartbeat,
        work.Draining,
        work.Goodbye,
        work.Claim,
        work.CheckGraph,
        work.Request,
        work.Started,
        work.Finish,
        work.Gone,
        callbacks.CallbackFailed,
        logs.AppendLog,
    )
}


@router.websocket(remote.PATH)
async def link(worker: WebSocket) -> None:
    database: Database = worker.app.state.database
    if problem := _refusal(worker, database):
        await worker.send_denial_response(PlainTextResponse(problem, HTTPStatus.UNAUTHORIZED))
        return
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            holder = await asyncio.to_thread(find_holder, database)
            scheduler = await TcpChannel.connect(holder.host, holder.port, holder.token)
    except OSError:
        problem = "It cannot reach a scheduler."
        await worker.send_denial_response(
            PlainTextResponse(problem, HTTPStatus.SERVICE_UNAVAILABLE)
        )
        return
    try:
        await worker.accept()
        async with asyncio.TaskGroup() as both_ways:
            both_ways.create_task(_to_scheduler(worker, scheduler))
            both_ways.create_task(_to_worker(scheduler, worker))
            both_ways.create_task(_until_replaced(database, holder))
    except* (ConnectionError, WebSocketDisconnect, msgspec.DecodeError, Invalid):
        with suppress(RuntimeError, WebSocketDisconnect):  # It may have closed first.
            await worker.close()
    finally:
        scheduler.close()


def _refusal(worker: WebSocket, database: Database) -> str | None:
    try:
        token = remote.worker_token(database.settings)
    except Invalid as error:
        return f"The server's {error}"
    if token is None:
        return f"The server takes no remote workers. Start it with {remote.TOKEN_SETTING} set."
    offered = worker.headers.get("authorization", "").removeprefix("Bearer ")
    if not hmac.compare_digest(offered.encode(), token.encode()):
        return f"{remote.TOKEN_SETTING} is not the server's. Give both the same one."
    return None


async def _to_scheduler(worker: WebSocket, scheduler: TcpChannel) -> None:
    data, frame = await _receive(worker)
    try:
        hello = frame.message()
        if not (isinstance(hello, work.Hello) and hello.worker.kind == "remote"):
            raise Invalid("A connection must open with the Hello of a remote worker.")
    except Invalid as error:
        await worker.send_bytes(wire.encode_error(frame.id, error))
        raise
    scheduler.send(data)
    while True:
        data, frame = await _receive(worker)
        if frame.kind in RELAYED:
            scheduler.send(data)
            await scheduler.drain()
        else:
            refusal = Invalid(f"A remote worker may not send {frame.kind}.")
            await worker.send_bytes(wire.encode_error(frame.id, refusal))


async def _receive(worker: WebSocket) -> tuple[bytes, wire.Frame]:
    data = (await worker.receive()).get("bytes")
    if data is None:
        raise ConnectionError("the worker has left, or sent text")
    return data, wire.decode(data)


async def _to_worker(scheduler: Channel, worker: WebSocket) -> None:
    while True:
        await worker.send_bytes(await scheduler.receive())


async def _until_replaced(database: Database, holder: Holder) -> None:
    """A scheduler that has frozen keeps its connections open, and would keep its workers."""
    while True:
        await asyncio.sleep(LEASE_POLL_S)
        if await asyncio.to_thread(find_holder, database) != holder:
            raise ConnectionError("another process schedules now")
