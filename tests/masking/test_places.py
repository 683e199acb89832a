import json

import pytest

from turbofan.errors import Invalid
from turbofan.masking.names import MASK, Sensitive
from turbofan.store.secrets.connections import Conn
from turbofan.store.secrets.variables import Variable

SENSITIVE = Sensitive()


def restored(edited, stored, key="cfg"):
    return Variable(key, edited).unmasked(Variable(key, stored), SENSITIVE).value


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (
            '{"a":"Zürich",  "token" : "x\\"y", "n":1.10}',
            '{"a":"Zürich",  "token" : "***", "n":1.10}',
        ),
        (
            '{"secrets": [1, {"a": "x"}, null], "b": 2}',
            '{"secrets": ["***", {"a": "***"}, null], "b": 2}',
        ),
        ('{"pass\\u0077ord": "x"}', '{"pass\\u0077ord": "***"}'),
        ('["https://me:pw@h", "https://h"]', '["***", "https://h"]'),
        ('["https:\\/\\/me:pw@h"]', '["***"]'),
        ('{"cfg": "{\\"token\\": \\"x\\"}"}', '{"cfg": "***"}'),
        ('{"host": "h", "password": "x"y", "n": 1', '{"host": "h", "password": ***'),
        ('{"password" "x"}', '{"password" ***'),
        ("{password:x}", "{password:***"),
        ('\ufeff{"API-Key": "x"}', '\ufeff{"API-Key": ***'),
        ("USER=me\r\nDB_PASSWORD=x\r\n", "USER=me\r\nDB_PASSWORD=***"),
        ("postgres://me:p@ss@h/db", "postgres://me:***@h/db"),
        ("http://proxy:3128", "http://proxy:3128"),
        ("arn:aws:secretsmanager:eu", "arn:aws:secretsmanager:eu"),
    ],
)
def test_a_variable_is_shown_as_it_is_stored_but_for_its_secrets(value, shown):
    assert Variable("cfg", value).masked(SENSITIVE).value == shown
    assert restored(shown, value) == value


@pytest.mark.parametrize(
    ("host", "shown"),
    [
        ("https://me:pw@example.org", "https://me:***@example.org"),
        ("me:1/p w@x@example.org", "me:***@example.org"),
        ("https://example.org/?token=x", "https://example.org/?token=***"),
        ("example.org:8443", "example.org:8443"),
        ("https://example.org:8443/users/@me", "https://example.org:8443/users/@me"),
    ],
)
def test_a_password_in_a_host_is_hidden_and_outlives_an_update(host, shown):
    stored = Conn("c", "http", host=host, password="old", extra='{"token": "t"}')
    assert stored.masked(SENSITIVE).host == shown
    assert stored.masked(SENSITIVE).unmasked(stored, SENSITIVE) == stored


def test_an_update_keeps_the_masked_secrets_and_its_own_bytes():
    stored = '{"token": "t\\u00fc", "secret": "s1", "n": 1}'
    edit = '{"city":"Zürich", "token": "***", "secret": "s2", "n": 1.10}'
    assert restored(edit, stored) == edit.replace(MASK, "t\\u00fc")


def logins(*pairs):
    return json.dumps([{"user": user, "password": password} for user, password in pairs])


@pytest.mark.parametrize(
    ("edit", "saved"),
    [
        ([("b", MASK)], [("b", "B")]),
        ([("b", MASK), ("a", MASK)], [("b", "B"), ("a", "A")]),
        ([("c", "C"), ("a", MASK), ("b", MASK)], [("c", "C"), ("a", "A"), ("b", "B")]),
        ([("a", MASK), ("renamed", MASK), ("c", "C")], [("a", "A"), ("renamed", "B"), ("c", "C")]),
    ],
)
def test_an_entry_of_a_list_keeps_its_own_secret(edit, saved):
    assert restored(logins(*edit), logins(("a", "A"), ("b", "B"))) == logins(*saved)


@pytest.mark.parametrize(
    ("edit", "stored"),
    [
        ('{"tokens": ["***"]}', '{"tokens": ["one", "two"]}'),
        ('{"keys": ["***", "***"]}', '{"tokens": ["one", "two"]}'),
        ('{"tokens": ["***", "***"]', '{"tokens": ["one", "two"]}'),
        ('{"token": "NEW***"}', '{"token": "one"}'),
        (logins(("b2", MASK), ("a2", MASK)), logins(("a", "A"), ("b", "B"))),
        ("https://me:***@other", "https://me:pw@host"),
    ],
)
def test_a_mask_that_stands_for_no_one_secret_is_never_saved(edit, stored):
    with pytest.raises(Invalid, match="Write the secret"):
        restored(edit, stored)


@pytest.mark.parametrize("edit", ["NEWTOKEN***", "***\n"])
def test_a_mask_with_something_added_is_never_saved(edit):
    with pytest.raises(Invalid, match="Write the secret"):
        restored(edit, "old", key="api_token")
