import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
from cryptography.fernet import Fernet

from turbofan import clock
from turbofan.errors import Conflict, Invalid
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.operations.secrets import rotate_key
from turbofan.procs.identity import ProcessId
from turbofan.store.access.audit import ENTRIES
from turbofan.store.access.users import Role
from turbofan.store.cipher import Cipher
from turbofan.store.cluster import lease
from turbofan.store.database import Database
from turbofan.store.secrets import connections, variables
from turbofan.store.secrets.connections import Conn
from turbofan.store.secrets.variables import Variable

OLD, NEW, OTHER = (Fernet.generate_key().decode() for _ in range(3))
VARIABLES = [Variable(f"v{n:03}", f"Zürich {n}") for n in range(120)] + [Variable("void", None)]
CONNECTIONS = [Conn("db", "postgres", password="p@ss", extra='{"a": 1}'), Conn("web", "http")]


@pytest.fixture
def opened(store_settings):
    """Opens a store, whose secrets are under the old key, with the given keys."""

    def open_with(*keys):
        environ = {**store_settings.environ, "TURBOFAN_FERNET_KEY": ", ".join(keys)}
        return closing(Database(replace(store_settings, environ=environ)))

    with opened_by(open_with, OLD) as (connection, cipher):
        variables.put(connection, cipher, VARIABLES)
        connections.put(connection, cipher, CONNECTIONS)
    return open_with


@contextmanager
def opened_by(opened, *keys):
    with opened(*keys) as database, database.write() as connection:
        yield connection, database.cipher


def rotate(database):
    return rotate_key(Actor(Backend(database), "ada", Role.ADMIN, "cli"))


def contents(opened, *keys):
    with opened_by(opened, *keys) as (connection, cipher):
        return variables.every(connection, cipher) + connections.every(connection, cipher)


def test_after_a_rotation_the_new_key_alone_opens_everything(opened):
    assert contents(opened, NEW, OLD) == VARIABLES + CONNECTIONS
    with pytest.raises(Invalid, match="rotate-fernet-key"):
        contents(opened, NEW)
    with opened(NEW, OLD) as database:
        assert rotate(database) == 122
        with database.read() as connection:
            (entry,) = ENTRIES.fetch(connection)
    assert (entry.event, entry.owner, entry.details) == ("rotate_fernet_key", "ada", {"count": 122})
    assert contents(opened, NEW) == VARIABLES + CONNECTIONS
    with pytest.raises(Invalid, match="not the store's key"):
        contents(opened, OLD)


def test_a_rotation_that_is_killed_half_way_changes_nothing(opened, store_settings):
    program = """
import itertools, os
from turbofan.cli import main
from turbofan.store.cipher import Cipher
rotate, count = Cipher.rotate, itertools.count()
Cipher.rotate = lambda *given: rotate(*given) if next(count) < 110 else os.kill(os.getpid(), 9)
main()
"""
    environ = {**os.environ, **store_settings.environ, "TURBOFAN_FERNET_KEY": f"{NEW},{OLD}"}
    killed = subprocess.run([sys.executable, "-c", program, "rotate-fernet-key"], env=environ)
    assert killed.returncode == -signal.SIGKILL
    assert contents(opened, OLD) == VARIABLES + CONNECTIONS


def test_a_value_that_no_key_opens_is_named_and_nothing_changes(opened):
    with opened_by(opened, OTHER, OLD) as (connection, cipher):
        variables.put(connection, cipher, [Variable("stray", "x")])
    with opened(NEW, OLD) as database, pytest.raises(Invalid, match="'stray' in variables"):
        rotate(database)
    assert len(contents(opened, OLD, OTHER)) == len(VARIABLES + CONNECTIONS) + 1


def test_a_rotation_needs_two_keys_and_a_scheduler_that_has_the_new_one(opened):
    with opened(OLD) as database, pytest.raises(Invalid, match="only one key"):
        rotate(database)
    with opened_by(opened, OLD) as (connection, _):
        holder = lease.Holder(ProcessId.of(), True, "127.0.0.1", 1, "t", key_id=Cipher(OLD).key_id)
        lease.take(connection, lease.read(connection), holder, clock.now())
    with opened(NEW, OLD) as database, pytest.raises(Conflict, match="Restart every server"):
        rotate(database)


def test_a_process_that_missed_a_rotation_writes_nothing_under_the_old_key(opened):
    with opened(OLD) as stale, opened(NEW, OLD) as database:
        cipher = stale.cipher
        rotate(database)
        with pytest.raises(Invalid, match="rotated"), stale.write() as connection:
            variables.put(connection, cipher, [Variable("late", "x")])
