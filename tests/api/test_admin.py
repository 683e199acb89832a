"""Pools, Variables and Connections."""

import json

import pytest

from turbofan.store.secrets import connections, variables
from turbofan.store.tables import secrets


def stored(product, store, name):
    with product.database.read() as connection:
        return store.get(connection, product.database.cipher, name)


def test_a_pool_is_created_edited_renamed_and_deleted(rest):
    pool = rest.post("pools", {"name": "team/db", "slots": 4, "description": "the db"}, 201)
    assert (pool["slots"], pool["open_slots"], pool["include_deferred"]) == (4, 4, False)
    rest.post("pools", {"name": "team/db", "slots": 1}, 409)

    pool = rest.patch("pools/team/db", {"slots": -1, "description": "x"}, update_mask="slots")
    assert (pool["slots"], pool["open_slots"], pool["description"]) == (-1, -1, "the db")
    rest.patch("pools/team/db", {"pool": "team/sql"}, 400)
    rest.patch("pools/team/db", {"slots": -2}, 422)

    rest.patch("/api/turbofan/pools/team/db", {"name": "team/sql"})
    assert rest.column("pools", "name", pool_name_prefix_pattern="team/") == ["team/sql"]
    rest.delete("pools/team/sql")
    rest.get("pools/team/sql", 404)
    rest.delete("pools/default_pool", 400)


def test_a_bulk_create_that_clashes_creates_nothing(rest):
    def create(names, **options):
        entities = [{"name": name, "slots": len(names)} for name in names]
        action = {"action": "create", "entities": entities, **options}
        return rest.patch("pools", {"actions": [action]})["create"]

    def slots():
        return rest.column("pools", "slots", pool_name_prefix_pattern="bulk")

    assert create(["bulk1"])["success"] == ["bulk1"]
    assert create(["bulk1", "bulk2"])["errors"][0]["status_code"] == 409
    assert slots() == [1]
    assert create(["bulk1", "bulk2"], action_on_existence="skip")["success"] == ["bulk2"]
    assert slots() == [1, 2]
    rest.patch("pools/bulk1", {"description": "kept"})
    create(["bulk1", "bulk2", "bulk3"], action_on_existence="overwrite")
    assert slots() == [3, 3, 3]
    assert rest.get("pools/bulk1")["description"] == "kept"


def test_a_variable_is_created_changed_and_deleted(rest):
    assert rest.post("variables", {"key": "app/limits", "value": [1]}, 201)["value"] == "[\n  1\n]"
    rest.post("variables", {"key": "app/limits", "value": "x"}, 409)

    body = {"key": "app/limits", "value": "ignored", "description": "the limits"}
    changed = rest.patch("variables/app/limits", body, update_mask="description")

    assert (json.loads(changed["value"]), changed["description"]) == ([1], "the limits")
    assert rest.get("variables", variable_key_pattern="LIMITS")["variables"] == [changed]
    rest.patch("variables/other", body, 400)
    rest.post("variables", {"key": "t", "value": "x", "team_name": "red"}, 422)
    rest.delete("variables/app/limits")
    rest.delete("variables/app/limits", 404)


def test_a_masked_variable_that_is_sent_back_keeps_its_secret(rest, rest_product):
    secrets = {"db_password": "s3cret", "mail": json.dumps({"host": "mx", "api_key": "k3y"})}
    for key, value in secrets.items():
        shown = rest.post("variables", {"key": key, "value": value}, 201)["value"]
        assert "***" in shown and "s3cret" not in shown and "k3y" not in shown

        entity = {"key": key, "value": shown, "description": "edited"}
        rest.patch(f"variables/{key}", entity)
        overwrite = {"action": "create", "entities": [entity], "action_on_existence": "overwrite"}
        assert rest.patch("variables", {"actions": [overwrite]})["create"]["success"] == [key]

        assert stored(rest_product, variables, key) == variables.Variable(key, value, "edited")
    listing = json.dumps(rest.get("variables"))
    assert "s3cret" not in listing and "k3y" not in listing


def test_a_masked_connection_that_is_sent_back_keeps_its_secrets(rest, rest_product):
    body = {
        "connection_id": "warehouse",
        "conn_type": "postgres",
        "schema": "sales",
        "password": "s3cret",
        "extra": json.dumps({"token": "t0ken", "region": "eu"}),
    }
    shown = rest.post("connections", body, 201)
    assert (shown["password"], shown["schema"]) == ("***", "sales")
    assert json.loads(shown["extra"]) == {"token": "***", "region": "eu"}

    rest.patch("connections/warehouse", shown | {"extra": shown["extra"].replace("eu", "us")})

    kept = stored(rest_product, connections, "warehouse")
    assert (kept.password, kept.extras()) == ("s3cret", {"token": "t0ken", "region": "us"})
    rest.patch("connections/warehouse", body | {"password": "new", "schema": None})
    kept = stored(rest_product, connections, "warehouse")
    assert (kept.password, kept.schema) == ("new", None)
    assert rest.column("connections", "password", connection_id_pattern="wareh") == ["***"]


def test_a_refused_body_is_not_echoed(rest):
    body = {"connection_id": "bad", "password": "s3cret", "extra": "token=s3cret"}

    reply = rest.post("connections", body, 422)

    assert {fault["loc"][-1] for fault in reply["detail"]} == {"conn_type", "extra"}
    assert "s3cret" not in json.dumps(reply)


@pytest.mark.parametrize("depth", [700, 5000])
def test_stored_json_too_deep_to_search_for_secrets_is_masked_whole(rest, rest_product, depth):
    name, deep = f"deep{depth}", '{"password": "s3cret", "a": ' + "[" * depth + "]" * depth + "}"
    rest.post("variables", {"key": name, "value": deep}, 201)
    with rest_product.database.write() as connection:
        extra = rest_product.database.cipher.encrypt(deep)
        connection.execute(
            secrets.connections.insert().values(conn_id=name, conn_type="http", extra=extra)
        )
    assert rest.column("variables", "value", variable_key_pattern=name) == ["***"]
    assert rest.column("connections", "extra", connection_id_pattern=name) == ["***"]

    rest.patch(f"variables/{name}", {"key": name, "value": "***", "description": "edited"})
    assert stored(rest_product, variables, name).value == deep
    rest.delete(f"variables/{name}")
    rest.delete(f"connections/{name}")
