"""Looks secrets up in this server's backend and environment, for the tasks of remote workers."""

import asyncio

import msgspec

from turbofan.errors import TurbofanError
from turbofan.protocol.secrets import LookedUp, LookUp
from turbofan.worker.process.zygote import HelperProcess, Zygote

MAX_PROCESSES = 4
TIMEOUT_S = 60


class SecretLookups:
    """Each process answers one question at a time, and leaves by itself after a while."""

    def __init__(self, zygote: Zygote) -> None:
        self._zygote = zygote
        self._idle: list[HelperProcess] = []
        self._room = asyncio.Semaphore(MAX_PROCESSES)

    async def look_up(self, order: LookUp) -> LookedUp:
        """Never raises: a failure is in the answer."""
        try:
            async with asyncio.timeout(TIMEOUT_S), self._room:
                return await self._ask(order)
        except TimeoutError:
            cause = f"Its [secrets] backend did not answer within {TIMEOUT_S} s."
        except ConnectionError:
            cause = "The process that asked its [secrets] backend died."
        except TurbofanError as error:
            cause = str(error)
        return LookedUp(order.id, error=cause)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _ask(self, order: LookUp) -> LookedUp:
        was_idle = bool(self._idle)
        entry = "turbofan.bridge.helpers.secret_lookups:main"
        child = self._idle.pop() if was_idle else await self._zygote.spawn(entry)
        try:
            child.channel.send(msgspec.msgpack.encode(order))
            answer = msgspec.msgpack.decode(await child.channel.receive(), type=LookedUp)
        except BaseException as error:
            child.close()
            if was_idle and isinstance(error, ConnectionError):
                return await self._ask(order)
            raise
        self._idle.append(child)
        return answer
