"""Encrypting all of a store's secrets with a new key.

The store has one more encrypted text, the key proof, by which a process checks that it has the
right key. The secrets and the proof are rewritten in one transaction. So a rotation that is killed
has changed nothing, and a process that has only the new key is refused until the rotation is done.
"""

import sqlalchemy as sa
from sqlalchemy import Connection

from turbofan.errors import Conflict, Invalid, Unavailable
from turbofan.store.cipher import KEY_SETTING, Cipher
from turbofan.store.cluster import lease
from turbofan.store.tables import metadata
from turbofan.store.tables.base import ENCRYPTED
from turbofan.store.tables.identity import key_proof

ROWS_A_BATCH = 100


def rotate(connection: Connection, cipher: Cipher) -> int:
    """Returns how many values were encrypted again."""
    if not cipher.has_old_keys:
        raise Invalid(
            f"There is only one key, so nothing to rotate. Set {KEY_SETTING} to the new key, a "
            "comma and the old key."
        )
    columns = [c for table in metadata.sorted_tables for c in table.columns if c.info == ENCRYPTED]
    _require_scheduler_has_key(connection, cipher)
    count = sum(_rotate_column(connection, cipher, column) for column in columns)
    proof = connection.execute(sa.select(key_proof.c.token)).scalar_one()
    connection.execute(key_proof.update().values(token=cipher.rotate(proof)))
    return count


def _require_scheduler_has_key(connection: Connection, cipher: Cipher) -> None:
    holder = lease.read(connection).holder
    if holder and not holder.process.is_known_dead() and holder.key_id != cipher.key_id:
        raise Conflict(
            f"The scheduler (pid {holder.process.pid} on {holder.process.hostname}) does not have "
            f"the new key first. Restart every server with this {KEY_SETTING}, then rotate."
        )


def _rotate_column(connection: Connection, cipher: Cipher, column: sa.Column[str]) -> int:
    table, key = column.table, list(column.table.primary_key)
    names = connection.execute(sa.select(*key).where(column.is_not(None))).all()
    for start in range(0, len(names), ROWS_A_BATCH):
        batch = sa.tuple_(*key).in_([tuple(name) for name in names[start : start + ROWS_A_BATCH]])
        for token, *name in connection.execute(sa.select(column, *key).where(batch)).all():
            try:
                rotated = cipher.rotate(token)
            except Unavailable:
                raise Invalid(
                    f"No key opens the {column.name} of {', '.join(map(repr, name))} in "
                    f"{table.name}, so nothing was changed. Add its key to {KEY_SETTING}, or "
                    "delete it."
                ) from None
            row = [part == value for part, value in zip(key, name, strict=True)]
            connection.execute(table.update().where(*row).values({column: rotated}))
    return len(names)
