"""Waiting for work that several callers share, such as a parse or a fetch."""

import asyncio
from typing import TypeVar

T = TypeVar("T")


async def result_of(work: "asyncio.Future[T]") -> T:
    """The work goes on if the caller is cancelled, and then its failure is nobody's concern.

    From Python 3.14 on, `asyncio.shield` would log that failure with a traceback.
    """
    if not work.done():
        work.add_done_callback(lambda _: work.cancelled() or work.exception())
        await asyncio.wait([work])
    return work.result()
