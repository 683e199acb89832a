"""A command's way to the store and to the scheduler. Both are imported when first needed."""

from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from turbofan.cli import options
from turbofan.cli.output import warn
from turbofan.settings import Settings

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from turbofan.operations.actor import Actor
    from turbofan.operations.backend import Backend
    from turbofan.protocol.messages import Call
    from turbofan.store.database import Database

R = TypeVar("R")


@cache
def settings() -> Settings:
    return Settings.load()


@cache
def database() -> "Database":
    from turbofan.store.database import Database

    return Database(settings())


def backend() -> "Backend":
    from turbofan.operations.backend import Backend

    return Backend(database(), fallback=call_own_scheduler)


def call_own_scheduler(database: "Database", command: "Call[R]") -> R:
    """Run a scheduler just for one command."""
    import asyncio

    from turbofan.scheduler import embedded
    from turbofan.worker.planner import StandalonePlanner

    return asyncio.run(embedded.call(database, StandalonePlanner, command))


def actor() -> "Actor":
    """Whoever can open the store can change all of it, and so is an admin."""
    from turbofan.operations.actor import Actor
    from turbofan.store.access.users import Role

    return Actor(backend(), options.user(), Role.ADMIN, "cli")


def read() -> "AbstractContextManager[Connection]":
    return database().read()


def has_server() -> bool:
    from turbofan.store.cluster import lease

    with read() as connection:
        holder = lease.read(connection).holder
    return bool(holder and holder.serving and not holder.process.is_known_dead())


def warn_if_no_server() -> None:
    """For a command that has queued something."""
    if not has_server():
        warn("No server is running, so this waits for one. Start it: turbofan serve")
