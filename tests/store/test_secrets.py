import json

import pytest

from turbofan.errors import Conflict, Invalid
from turbofan.sensitive import MASK, Sensitive
from turbofan.settings import AirflowConfig
from turbofan.store import connections, variables
from turbofan.store.connections import Conn
from turbofan.store.variables import Variable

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
    edit = Conn("c", "http", password=MASK, extra='{"token": "***", "secret": "s2", "n": "***"}')
    saved = edit.unmasked(stored, SENSITIVE)
    assert saved.password == "old"
    assert json.loads(saved.extra) == {"token": "t1", "secret": "s2", "n": MASK}


def test_a_bulk_write_that_fails_changes_nothing(product):
    database = product.database
    with database.write() as connection:
        variables.put(connection, database.cipher, [Variable("b", "1")])
    with pytest.raises(Conflict, match="'b'"), database.write() as connection:
        variables.put(connection, database.cipher, [Variable("a", "2"), Variable("b", "2")], "fail")
    with database.read() as connection:
        assert variables.page(connection, database.cipher) == ([Variable("b", "1")], 1)


def test_a_page_is_ordered_and_counts_all_that_match(product):
    database = product.database
    conns = [Conn(f"c{port}", "http", port=port) for port in (2, 3, 1)]
    with database.write() as connection:
        connections.put(connection, database.cipher, conns)
        page = connections.page(connection, database.cipher, order_by=["-port"], limit=1, offset=1)
        assert page == ([conns[0]], 3)
        with pytest.raises(Invalid, match="password"):
            connections.page(connection, database.cipher, order_by=["password"])
