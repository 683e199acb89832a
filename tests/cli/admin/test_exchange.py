"""Pools, Variables and Connections: their commands, and the files that they travel in."""

import json
import stat
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import Commands
from turbofan.cli.admin import conn_formats, env_files, exchange
from turbofan.errors import Invalid
from turbofan.store.secrets.connections import Conn


@pytest.fixture
def turbofan(product):
    return Commands(product)


def saved(product, name, text, encoding="utf-8", newline="\n"):
    path = product.folder / name
    path.write_text(text, encoding=encoding, newline=newline)
    return path


def variables_of(turbofan):
    return {row["key"]: row["val"] for row in turbofan.json("variables", "list", "--show-values")}


FILES = {
    "v.json": '{\n    "city": "Zürich",\n    "limit": 5\n}\n',
    "V.YAML": "city: Zürich\n\nlimit: 5\n",
    ".env": "# ours\ncity=Zürich\n  \nlimit=5\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FILES)
def test_a_file_from_a_windows_editor_imports_like_a_clean_one(turbofan, product, name, encoding):
    turbofan("variables", "import", saved(product, name, FILES[name], encoding, "\r\n"))
    assert variables_of(turbofan) == {"city": "Zürich", "limit": "5"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("v.json", '{"a": "1",\n"b": hunter2}', "line 2"),
        ("v.json", '{"a": "1", "a": "2"}', "'a' is given more than once"),
        ("v.yaml", "a: 1\na: 2", "'a' is given more than once"),
        ("v.yaml", "a: 1\nb: [hunter2", "line 2"),
        ("v.env", "a=1\nhunter2", "line 2"),
        ("v.json", '["a"]', "must map each name"),
        ("v.json", "\n", "is empty"),
        ("v.json", '{"a": "1", "b": "hunter2\\u0000"}', "NUL"),
        ("v.json", '{"a": "1", "": "2"}', "key needs 1 to 250"),
    ],
)
def test_a_faulty_file_names_its_fault_and_imports_nothing(turbofan, product, name, text, cause):
    message = turbofan.refusal("variables", "import", saved(product, name, text))
    assert cause in message
    assert "hunter2" not in message
    assert variables_of(turbofan) == {}


@pytest.mark.parametrize(
    ("line", "literal", "dotenv"),
    [
        ('b="hunter2"', {"b": '"hunter2"'}, {"b": "hunter2"}),
        ("b='hunter2 # ${a}'", {"b": "'hunter2 # ${a}'"}, {"b": "hunter2 # ${a}"}),
        ("b=hunter2 # ours", {"b": "hunter2 # ours"}, {"b": "hunter2"}),
        ("b=hunter2 ", {"b": "hunter2 "}, {"b": "hunter2"}),
        ("b = hunter2", {"b": " hunter2"}, {"b": "hunter2"}),
        ("export b=hunter2", {"export b": "hunter2"}, {"b": "hunter2"}),
        ('b="hunter2\nc="', {"b": '"hunter2', "c": '"'}, {"b": "hunter2\nc="}),
    ],
)
def test_an_env_line_with_two_readings_needs_a_flag(tmp_path, line, literal, dotenv):
    file = tmp_path / "v.env"
    file.write_text(f"a=x#1\n\n# note\n\n{line}\n", newline="\r\n")
    with pytest.raises(Invalid, match=r"line 5 .* --dotenv .* --literal") as refusal:
        exchange.read_entries(file)
    assert "hunter2" not in str(refusal.value)
    assert exchange.read_entries(file, literal=True) == {"a": "x#1"} | literal
    assert exchange.read_entries(file, literal=False) == {"a": "x#1"} | dotenv


def test_a_flag_chooses_the_reading_whatever_the_file_is_called(turbofan, product):
    file = saved(product, ".env.prod", 'export a="x y" # ours\n')
    turbofan("variables", "import", file, "--dotenv")
    turbofan("variables", "import", file, "--literal")
    assert variables_of(turbofan) == {"a": "x y", "export a": '"x y" # ours'}
    unclosed = saved(product, "v.env", 'a=1\nb="2\n')
    assert "line 2 is not" in turbofan.refusal("variables", "import", unclosed, "--dotenv")
    commented = saved(product, "c.env", "export db=postgresql://h/sales # ours\n")
    assert "--dotenv" in turbofan.refusal("connections", "import", commented)
    turbofan("connections", "import", commented, "--dotenv")
    assert turbofan.json("connections", "get", "db")[0]["schema"] == "sales"


ENV_TEXT = st.text("ab \t\"'#=\\$\r\n\x0b\x85é", max_size=6)


@given(st.dictionaries(st.sampled_from(["a", "export b", "'c'"]) | ENV_TEXT, ENV_TEXT, max_size=3))
def test_an_env_export_is_read_back_exactly_with_no_flag(entries):
    try:
        text = env_files.render(entries)
    except Invalid:
        is_plain = entries.keys() <= {"a", "export b", "'c'"}
        assert not is_plain or set("".join(entries.values())) & set("\r\n")
    else:
        assert dict(env_files.parse(text, None, str)) == entries


@pytest.mark.parametrize("name", ["v.json", "v.yaml", "v.env"])
def test_deeply_nested_text_is_a_variable_like_any_other(turbofan, product, name):
    values = {f"d{depth}": "[" * depth + "]" * depth for depth in (62, 63, 64, 700, 5000)}
    for key, value in values.items():
        turbofan("variables", "set", key, value)
    turbofan("variables", "export", product.folder / name)
    turbofan("variables", "import", product.folder / name)
    assert variables_of(turbofan) == values


def test_deeply_nested_json_is_refused_where_it_must_be_a_structure(turbofan, product):
    deep = '{"a": ' + "[" * 700 + "]" * 700 + "}"
    for command in (
        ("connections", "add", "c", "--conn-type", "http", "--conn-extra", deep),
        ("variables", "import", saved(product, "v.json", deep)),
        ("dags", "trigger", "any", "--conf", deep),
    ):
        assert "nested more than 64 deep" in turbofan.refusal(*command)


def test_a_file_in_a_legacy_encoding_is_refused_and_not_misread(turbofan, product):
    file = saved(product, "v.env", "a=1\ncity=Zürich\n", "cp1252")
    assert "Line 2" in turbofan.refusal("variables", "import", file)


def test_a_yaml_value_that_is_left_blank_is_empty_text(turbofan, product):
    text = "a:\nb:\n  value:\n  description:\nc: null\nd:\n  value:\n  unit: m\n"
    turbofan("variables", "import", saved(product, "v.yml", text))
    expected = {"a": "", "b": "", "c": "null", "d": '{"value": null, "unit": "m"}'}
    assert variables_of(turbofan) == expected
    assert "'e'" in turbofan.refusal("connections", "import", saved(product, "c.yml", "e:"))


def test_yaml_text_that_only_looks_like_a_number_stays_as_written(turbofan, product):
    written = {
        "zip": "01234",
        "version": "1.10",
        "country": "NO",
        "at": "12:30",
        "on": "2026-01-31",
    }
    text = "".join(f"{key}: {value}\n" for key, value in written.items())
    turbofan("variables", "import", saved(product, "v.yml", text + "nested: {a: [1, true]}"))
    assert variables_of(turbofan) == written | {"nested": '{"a": [1, true]}'}


def test_variables_survive_an_export_and_an_import(turbofan, product):
    values = {
        "version": "1.10",
        "count": "-5",
        "quoted": '"text"',
        "object": '{"value": 1, "unit": "kg"}',
        "list": '[1, "é"]',
        "lines": "a\nb",
        "empty": "",
        "nothing": "null",
    }
    for key, value in values.items():
        turbofan("variables", "set", key, value)
    turbofan("variables", "set", "count", "-5", "--description", "Below zero")
    file = product.folder / "v.json"
    turbofan("variables", "export", file)
    for key in values:
        turbofan("variables", "delete", key)
    turbofan("variables", "import", file)

    assert variables_of(turbofan) == values
    exported = json.loads(file.read_text())
    assert exported["count"] == {"value": -5, "description": "Below zero"}
    assert exported["list"] == [1, "é"]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_an_existing_key_is_overwritten_skipped_or_fails_the_whole_import(turbofan, product):
    turbofan("variables", "set", "old", "kept")
    file = saved(product, "v.json", '{"new": "1", "old": "changed"}')
    assert "'old' already exists" in turbofan.refusal("variables", "import", file, "-a", "fail")
    assert variables_of(turbofan) == {"old": "kept"}
    turbofan("variables", "import", file, "-a", "skip")
    assert variables_of(turbofan) == {"new": "1", "old": "kept"}
    turbofan("variables", "import", file)
    assert variables_of(turbofan)["old"] == "changed"


def test_get_prints_the_exact_value_and_prefers_the_environment(turbofan):
    turbofan("variables", "set", "banner", "\x1b[1m[bold]hi")
    assert turbofan("variables", "get", "banner") == "\x1b[1m[bold]hi\n"
    assert turbofan("variables", "get", "banner", env={"AIRFLOW_VAR_BANNER": "env"}) == "env\n"
    assert turbofan("variables", "get", "other", "-d", "none") == "none\n"
    assert "'other' does not exist" in turbofan.refusal("variables", "get", "other")


def test_a_table_shows_markup_and_escapes_as_text(turbofan):
    turbofan("variables", "set", "banner", "\x1b[2J[/bold]\n:smile:")
    assert r"banner | \x1b[2J[/bold]\n:smile:" in turbofan("variables", "list", "--show-values")


def test_a_mistyped_option_is_not_taken_for_a_value(turbofan):
    assert "--include-defered" in turbofan.refusal("pools", "set", "db", 2, "--include-defered")
    turbofan("variables", "set", "flags", "--", "--verbose")
    assert variables_of(turbofan) == {"flags": "--verbose"}


CONNECTIONS = [
    Conn("db", "postgres", None, "Db.Example", "sales", "a@b", "p@ss:/#?%é", 5432, '{"a": "x y"}'),
    Conn("api", "http", host="https://api.example", extra='{"timeout": "30", "deep": {"a": 1}}'),
    Conn("digits", "google_cloud_platform", extra='{"project": "123"}'),
    Conn("file", "sqlite", host="/data/Shop.db"),
    Conn("v6", "redis", host="::1", password="only", port=6379),
]


@pytest.mark.parametrize(
    "export",
    [["c.json"], ["c.yaml"], ["c.env"], ["c.env", "--serialization-format", "json"]],
    ids=" ".join,
)
def test_connections_survive_an_export_and_an_import(turbofan, product, export):
    for conn in CONNECTIONS:
        fields = json.dumps(conn_formats.to_fields(conn))
        turbofan("connections", "add", conn.conn_id, "--conn-json", fields)
    before = turbofan.json("connections", "list", "--show-values")
    file = product.folder / export[0]
    turbofan("connections", "export", file, *export[1:])
    for conn in CONNECTIONS:
        turbofan("connections", "delete", conn.conn_id)
    turbofan("connections", "import", file)
    assert turbofan.json("connections", "list", "--show-values") == before


def test_connection_uris_mean_the_same_to_airflow(product):
    script = """if True:
        import json, sys
        from airflow.models.connection import Connection

        print(json.dumps([
            [Connection("c", uri=uri).to_dict(), Connection("c", **fields).get_uri()]
            for fields, uri in json.load(sys.stdin)
        ]))
    """
    cases = [(conn_formats.to_fields(conn), conn_formats.to_uri(conn)) for conn in CONNECTIONS]
    answers = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(cases), text=True, env=product.env
    ).splitlines()[-1]
    for conn, (read, their_uri) in zip(CONNECTIONS, json.loads(answers), strict=True):
        ours = conn_formats.from_uri(conn.conn_id, their_uri)
        for field in ("conn_type", "schema", "login", "password", "port"):
            assert (read[field] or None) == getattr(conn, field) == getattr(ours, field)
        assert (read["host"] or "").lower() == (conn.host or "").lower()
        assert ours.host == conn.host
        assert read["extra"] == conn.extras()


@pytest.mark.parametrize(
    "uri",
    ["db.example/hunter2", "pg://me:1/hunter2@db", "pg://me:hunter2#x@db", "pg://me:1?hunter2@db"],
)
def test_an_ambiguous_uri_is_refused_without_showing_its_password(turbofan, uri):
    message = turbofan.refusal("connections", "add", "db", "--conn-uri", uri)
    assert "percent-encoded" in message
    assert "hunter2" not in message


def test_quotes_and_spaces_around_a_uri_in_an_env_file_are_not_part_of_it(turbofan, product):
    turbofan("connections", "import", saved(product, "c.env", 'db = "postgresql://h/sales" \n'))
    [row] = turbofan.json("connections", "get", "db")
    assert (row["conn_type"], row["host"], row["schema"]) == ("postgres", "h", "sales")


def test_one_bad_connection_stops_the_import_of_all(turbofan, product):
    text = "good: postgresql://db\nbad: {conn_type: http, extra: '[1]'}"
    assert "'bad'" in turbofan.refusal("connections", "import", saved(product, "c.yaml", text))
    assert turbofan.json("connections", "list") == []


def test_secrets_are_listed_only_on_request_and_never_stored_in_the_clear(turbofan, product):
    turbofan(
        "connections", "add", "db", "--conn-uri", "postgresql://me:hunter2@db/x?key=opensesame"
    )
    turbofan("variables", "set", "plain", "correcthorse")
    hidden = turbofan("connections", "list", "--show-values", "--hide-sensitive")
    stored = b"".join(file.read_bytes() for file in product.home.glob("turbofan.db*"))
    for secret in ("hunter2", "opensesame", "correcthorse"):
        assert secret not in hidden + turbofan("connections", "list") + turbofan(
            "variables", "list"
        )
        assert secret.encode() not in stored
    [row] = turbofan.json("connections", "get", "db")
    assert (row["conn_type"], row["password"]) == ("postgres", "hunter2")


def test_pools_are_set_resized_renamed_and_deleted_without_a_server(turbofan):
    turbofan("pools", "set", "db", 2, "The warehouse", "--include-deferred")
    turbofan("pools", "set", "db", -1)
    turbofan("pools", "rename", "db", "warehouse")
    assert turbofan.json("pools", "get", "warehouse") == [
        {"pool": "warehouse", "slots": -1, "description": "The warehouse", "include_deferred": True}
    ]
    turbofan("pools", "delete", "warehouse")
    assert "default_pool" in turbofan.refusal("pools", "delete", "default_pool")
    assert [row["pool"] for row in turbofan.json("pools", "list")] == ["default_pool"]


def test_a_pools_rate_is_set_kept_exported_imported_and_removed(turbofan, product):
    def rate():
        return turbofan.json("pools", "get", "api")[0].get("rate")

    file = product.folder / "pools.json"
    turbofan("pools", "set", "api", 5, "--rate", "50 / s")
    turbofan("pools", "set", "api", 6, "The API")
    assert "like '50/s'" in turbofan.refusal("pools", "set", "api", 5, "--rate", "50")
    assert rate() == "50/s"
    turbofan("pools", "export", file)
    turbofan("pools", "set", "api", 5, "--rate", "none")
    assert rate() is None
    turbofan("pools", "import", file)
    assert rate() == "50/s"


@pytest.mark.parametrize("bad", [{"slots": -2}, {"slots": "many"}, {"slot": 1}, 3])
def test_pools_are_imported_all_or_nothing(turbofan, product, bad):
    good = {"good": {"slots": 3, "description": "", "include_deferred": False}}
    file = saved(product, "p.json", json.dumps(good | {"bad": bad}))
    assert "bad" in turbofan.refusal("pools", "import", file)
    assert "good" not in turbofan("pools", "list")
    turbofan("pools", "import", saved(product, "p.json", json.dumps(good), "utf-16"))
    assert json.loads(turbofan("pools", "export", "-"))["good"] == good["good"]
