"""The secrets that tasks have put into their data, kept so that readers of it can mask them."""

import msgspec
from sqlalchemy import Connection, Select, bindparam, func, select

from turbofan.store.cipher import Cipher
from turbofan.store.tables.runs import runs
from turbofan.store.tables.secrets import carried_secrets

_SECRETS = select(carried_secrets.c.secrets)
_OF_RUNS = _SECRETS.where(carried_secrets.c.run.in_(bindparam("runs", expanding=True)))


def add(connection: Connection, cipher: Cipher, run: int | None, secrets: list[str]) -> None:
    """Without a run, they are kept for good."""
    token = cipher.encrypt(msgspec.json.encode(secrets).decode())
    connection.execute(carried_secrets.insert().values(run=run, secrets=token))


def of_runs(connection: Connection, cipher: Cipher, *run_pks: int) -> set[str]:
    return _read(connection, cipher, _OF_RUNS, runs=run_pks)


def of_dag(connection: Connection, cipher: Cipher, dag_id: str, run_id: str | None) -> set[str]:
    """Those of one run, or else of all."""
    chosen = select(runs.c.id).where(runs.c.dag_id == dag_id)
    if run_id is not None:
        chosen = chosen.where(runs.c.run_id == run_id)
    return _read(connection, cipher, _SECRETS.where(carried_secrets.c.run.in_(chosen)))


def lasting(connection: Connection, cipher: Cipher) -> set[str]:
    """Those in Variables, and in the events and state of assets."""
    return _read(connection, cipher, _SECRETS.where(carried_secrets.c.run.is_(None)))


def last_lasting(connection: Connection) -> int | None:
    """Changes whenever `lasting` does."""
    ids = select(func.max(carried_secrets.c.id)).where(carried_secrets.c.run.is_(None))
    last: int | None = connection.scalar(ids)
    return last


def last_run(connection: Connection) -> int:
    """No run with a greater primary key has any."""
    return connection.scalar(select(func.max(carried_secrets.c.run))) or 0


def _read(connection: Connection, cipher: Cipher, query: Select[str], **params: object) -> set[str]:
    tokens = connection.scalars(query, params)
    return {secret for token in tokens for secret in msgspec.json.decode(cipher.decrypt(token))}
