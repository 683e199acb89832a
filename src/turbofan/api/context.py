"""What a route works with: `Api` to read, and `Asker`, the user who asks, to make changes."""

from typing import Annotated

from fastapi import Depends, Request

from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


async def _actor(request: Request) -> Actor:
    actor: Actor = request.state.actor
    return actor


Api = Annotated[Backend, Depends(_backend)]
Asker = Annotated[Actor, Depends(_actor)]
