import stat

import pytest

from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.settings import Settings
from turbofan.store.access import users
from turbofan.store.access.users import Role
from turbofan.store.database import Database


def login_of(database, name):
    with database.read() as connection:
        return users.find_login(connection, name)


def test_the_first_admin_gets_a_random_password_that_only_the_owner_can_read(database):
    generated = users.ensure_admin(database)

    assert users.password_matches(login_of(database, "admin"), generated.password)
    assert not users.password_matches(login_of(database, "admin"), "admin")
    assert generated.file.read_text() == generated.password + "\n"
    assert stat.S_IMODE(generated.file.stat().st_mode) == 0o600
    assert users.ensure_admin(database) is None


def test_no_admin_is_added_to_a_store_that_has_one(database):
    with database.write() as connection:
        users.add_user(connection, "ana", Role.ADMIN, "secret")

    assert users.ensure_admin(database) is None
    assert login_of(database, "admin") is None


def test_the_configured_password_is_applied_only_when_it_has_changed(tmp_path):
    def start(password):
        environ = {"TURBOFAN_HOME": str(tmp_path), "TURBOFAN_ADMIN_PASSWORD": password}
        database = Database(Settings.load(environ))
        assert users.ensure_admin(database) is None
        login = login_of(database, "admin")
        database.close()
        return login

    assert start("one") == start("one")
    assert users.password_matches(start("two"), "two")


def test_only_a_salted_hash_is_stored(database):
    with database.write() as connection:
        users.add_user(connection, "ana", Role.VIEWER, "pässword")
        users.add_user(connection, "bo", Role.VIEWER, "pässword")

    ana, bo = login_of(database, "ana"), login_of(database, "bo")
    assert ana.password_hash.startswith("$argon2id$") and ana.password_hash != bo.password_hash
    assert users.password_matches(ana, "pässword")
    assert not users.password_matches(None, "pässword")


def test_bad_changes_are_refused(database):
    with database.write() as connection:
        users.add_user(connection, "ana", Role.VIEWER, "secret")
        with pytest.raises(Conflict, match="reset-password ana"):
            users.add_user(connection, "ana", Role.ADMIN, "other")
        with pytest.raises(Invalid, match="name"):
            users.add_user(connection, "a:b", Role.ADMIN, "other")
        with pytest.raises(Invalid, match="password"):
            users.set_password(connection, "ana", "")
        with pytest.raises(NotFound, match="'bo'"):
            users.delete_user(connection, "bo")

    assert login_of(database, "ana").user.role is Role.VIEWER
