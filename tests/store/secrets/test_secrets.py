import json

import pytest

from turbofan.errors import Conflict, Invalid
from turbofan.sensitive import MASK, Sensitive
from turbofan.settings import AirflowConfig
from turbofan.store.secrets import variables
from turbofan.store.secrets.connections import Conn
from turbofan.store.secrets.variables import Variable

SENSITIVE = Sensitive()


def sensitive(tmp_path, **settings):
    environ = {f"AIRFLOW__CORE__{key.upper()}": value for key, value in settings.items()}
    return Sensitive.load(AirflowConfig(environ | {"AIRFLOW_HOME": str(tmp_path)}))


def test_a_name_is_sensitive_in_any_case_or_punctuation(tmp_path):
    assert SENSITIVE.matches("Stripe API-Key")
    assert not SENSITIVE.matches("card pin")
    assert sensitive(tmp_path, sensitive_var_conn_names="x1, Card_Pin").matches("card pin")
    assert not sensitive(tmp_path, hide_sensitive_var_conn_fields="False").matches("password")


def test_secrets_are_found_and_hidden_at_any_depth():
    value = {"user": "me", "auth": [{"token": {"a": ["one"], "pin": 1234}}]}
    assert list(SENSITIVE.secrets(value)) == ["one"]
    assert SENSITIVE.hide(value) == {"user": "me", "auth": [{"token": {"a": [MASK], "pin": MASK}}]}


def test_an_edit_keeps_the_secrets_that_it_left_masked():
    stored = Conn("c", "http", password="old", extra='{"token": "t1", "secret": "s1", "n": 1}')
    assert stored.masked(SENSITIVE).unmasked(stored, SENSITIVE) == stored
    edit = Conn("c", "http", password=MASK, extra='{"token": "***", "secret": "s2", "n": 2}')
    saved = edit.unmasked(stored, SENSITIVE)
    assert saved.password == "old"
    assert json.loads(saved.extra) == {"token": "t1", "secret": "s2", "n": 2}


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
    stored = logins(("a", "A"), ("b", "B"))
    assert SENSITIVE.restore_text(logins(*edit), stored) == logins(*saved)


@pytest.mark.parametrize(
    "edit", ['{"tokens": ["***"]}', '{"keys": ["***", "***"]}', '{"tokens": ["***", "***"]']
)
def test_a_mask_that_stands_for_no_one_secret_is_never_saved(edit):
    with pytest.raises(Invalid, match="Write the secret"):
        SENSITIVE.restore_text(edit, '{"tokens": ["one", "two"]}')


def test_a_bulk_write_that_fails_changes_nothing(product):
    database = product.database
    with database.write() as connection:
        variables.put(connection, database.cipher, [Variable("b", "1")])
    with pytest.raises(Conflict, match="'b'"), database.write() as connection:
        variables.put(connection, database.cipher, [Variable("a", "2"), Variable("b", "2")], "fail")
    with database.read() as connection:
        assert variables.every(connection, database.cipher) == [Variable("b", "1")]
