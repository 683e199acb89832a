"""`/health/live` and `/health/ready`, for a service manager or a load balancer.

Both are about this server alone, and need no login. Neither asks the scheduler or looks at its
lease, so a long turn cannot fail them.
"""

import asyncio
from http import HTTPStatus

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from turbofan.errors import TurbofanError
from turbofan.procs.pulses import LATE_S, Pulse, Pulses, hang_timeout_s
from turbofan.store.cluster import lease
from turbofan.store.database import Database

STORE_TIMEOUT_S = 3
_FROZEN = "The server's main process is frozen."


class Probes:
    def __init__(self, database: Database, pulses: Pulses) -> None:
        self._database = database
        self._pulses = pulses
        self._hang_timeout_s = hang_timeout_s(database.settings)
        self._reading: asyncio.Future[bool] | None = None
        self.routes = [Route("/health/live", self._live), Route("/health/ready", self._ready)]

    async def _live(self, _: Request) -> JSONResponse:
        """Fails only for what a restart would mend, and the server cannot mend by itself."""
        return _answer({_FROZEN: self._pulses.is_late(Pulse.SCHEDULER, self._hang_timeout_s)})

    async def _ready(self, _: Request) -> JSONResponse:
        pulses, late_s = self._pulses, min(LATE_S, self._hang_timeout_s)
        return _answer(
            {
                "The store cannot be read.": not await self._store_answers(),
                _FROZEN: pulses.is_late(Pulse.SCHEDULER, late_s),
                "The server's worker is starting.": not pulses.last(Pulse.WORKER),
                "The server's worker does not answer.": pulses.is_late(Pulse.WORKER, late_s),
                "The server is stopping.": bool(pulses.last(Pulse.STOPPING)),
            }
        )

    async def _store_answers(self) -> bool:
        # One read at a time, so that probes of a store that hangs do not use up the threads.
        if self._reading is None or self._reading.done():
            self._reading = asyncio.ensure_future(asyncio.to_thread(self._read_store))
        done, _ = await asyncio.wait([self._reading], timeout=STORE_TIMEOUT_S)
        return bool(done) and done.pop().result()

    def _read_store(self) -> bool:
        try:
            with self._database.read() as connection:
                lease.read(connection)
        except TurbofanError:
            return False
        return True


def _answer(checks: dict[str, bool]) -> JSONResponse:
    problems = [problem for problem, is_present in checks.items() if is_present]
    status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
    return JSONResponse({"problems": problems}, status, {"Cache-Control": "no-store"})
