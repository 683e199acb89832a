from datetime import timedelta

import pytest

from tests.support.product import PASSWORD, Product
from turbofan.operations.logins import (
    MAX_FAILURES_OF_ADDRESS,
    MAX_FAILURES_OF_NAME,
    MAX_FAILURES_OF_NAME_AT_ADDRESS,
    WINDOW_S,
    Authenticator,
    Throttle,
    Throttled,
)
from turbofan.store.access import users
from turbofan.store.tables.secrets import users as logins


def test_a_token_holds_on_every_server_of_its_store_until_it_expires(product):
    users.ensure_admin(product.database)
    first, second = Authenticator(product.database), Authenticator(product.database)

    assert second.owner_of_token(first.login("admin", PASSWORD, "here")).name == "admin"

    first.lifetime = timedelta(seconds=-1)
    assert second.owner_of_token(first.login("admin", PASSWORD, "here")) is None


def test_a_password_hash_without_the_key_cannot_sign_tokens(product, tmp_path):
    users.ensure_admin(product.database)
    with Product(tmp_path / "other") as other:
        with product.database.read() as source, other.database.write() as copy:
            copy.execute(logins.insert(), source.execute(logins.select()).one()._asdict())

        token = Authenticator(other.database).login("admin", PASSWORD, "here")

    assert Authenticator(product.database).owner_of_token(token) is None


@pytest.mark.parametrize(
    ("failures", "spared"),
    [
        ([("ana", "a")] * MAX_FAILURES_OF_NAME_AT_ADDRESS, ("ana", "b")),
        ([(f"user{n}", "a") for n in range(MAX_FAILURES_OF_ADDRESS)], ("ana", "b")),
        ([("ana", f"address{n}") for n in range(MAX_FAILURES_OF_NAME)], ("bo", "a")),
    ],
    ids=["one name from one address", "many names", "many addresses"],
)
def test_guessing_is_stopped_until_the_failures_are_old(failures, spared):
    now = 0
    throttle = Throttle(lambda: now)
    for failure in failures:
        throttle.check(*failure)
        throttle.failed(*failure)

    now = WINDOW_S - 10
    with pytest.raises(Throttled, match="in 10 s"):
        throttle.check("ana", "a")
    throttle.check(*spared)

    now = WINDOW_S
    throttle.check("ana", "a")


def test_a_session_holds_on_every_server_of_its_store_until_it_expires(product):
    users.ensure_admin(product.database)
    first, second = Authenticator(product.database), Authenticator(product.database)
    cookie = first.sign_in("admin", PASSWORD, "here")
    assert second.owner_of_cookie(cookie) == ("admin", "admin")
    assert second.owner_of_token(cookie) is None

    first.lifetime = timedelta(seconds=-1)
    assert second.owner_of_cookie(first.sign_in("admin", PASSWORD, "here")) is None
