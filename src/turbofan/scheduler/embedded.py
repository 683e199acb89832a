"""A scheduler that lives for one command, because no other is running."""

import asyncio
from typing import TypeVar

from turbofan.errors import Unavailable
from turbofan.protocol.link import Link
from turbofan.protocol.messages import Call
from turbofan.scheduler.leadership import Candidate
from turbofan.scheduler.runs.timetables import NewPlanner
from turbofan.store.database import Database

R = TypeVar("R")

PATIENCE_S = 30.0


async def call(database: Database, new_planner: NewPlanner, command: Call[R]) -> R:
    candidate = Candidate(database, new_planner=new_planner)
    link = Link(candidate.dial)
    services = [asyncio.create_task(candidate.run()), asyncio.create_task(link.run())]

    async def send() -> R:
        try:
            await asyncio.wait_for(link.connected.wait(), PATIENCE_S)
        except TimeoutError:
            raise Unavailable(
                "A scheduler holds the lease but cannot be reached from here. On another "
                "machine than the server's, set TURBOFAN_SCHEDULER_HOST for the server."
            ) from None
        return await link.call(command)

    reply = asyncio.create_task(send())
    try:
        await asyncio.wait([reply, *services], return_when=asyncio.FIRST_COMPLETED)
        for service in services:
            if service.done():
                service.result()
        return reply.result()
    finally:
        for task in (reply, *services):
            task.cancel()
        await asyncio.wait([reply, *services])
