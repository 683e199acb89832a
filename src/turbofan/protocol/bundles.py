"""What a worker asks of the process that runs one of Airflow's bundle classes."""

from typing import Any

from msgspec import Struct


class Fetch(Struct, frozen=True):
    name: str
    classpath: str
    kwargs: dict[str, Any]
    storage: str
    version: str | None = None
    """`None` asks for the newest."""
    record: str | None = None
    """The file that names a version's folder once the checkout is whole."""


class Fetched(Struct, frozen=True):
    folder: str = ""
    version: str | None = None
    error: str | None = None
