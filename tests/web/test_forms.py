import json
from datetime import UTC, datetime

import pytest

from turbofan.core.spec import ParamSpec
from turbofan.errors import Invalid
from turbofan.masking.masker import Masker
from turbofan.masking.names import Sensitive
from turbofan.protocol.commands import TriggerRun
from turbofan.web.forms import Form
from turbofan.web.params import param_fields
from turbofan.web.text import abridged


def field(param, key="p"):
    return param_fields({key: param}, Sensitive())[0]


def defaulting(default, **schema):
    return ParamSpec(schema, has_default=True, default=default)


@pytest.mark.parametrize(
    "param",
    [
        *map(defaulting, [None, "", " padded ", "007", "a\nb", 0, 1.0, 2**70, True, False, [], {}]),
        defaulting({"é": [1, None]}, type="object"),
        defaulting(None, type=["null", "integer"]),
        defaulting(None, type=["null", "boolean"]),
        defaulting("", type=["null", "string"]),
        defaulting("1", type=["integer", "string"]),
        defaulting("1", enum=[1, "1"]),
        defaulting(None, enum=[None, "a"]),
        defaulting("09:00:00", type="string", format="time"),
        defaulting("2026-01-31T09:00:00.5+01:00", type="string", format="date-time"),
        defaulting("{{ ts }}", type="string", format="date-time"),
        defaulting(None, type=["null", "string"], format="date"),
    ],
    ids=repr,
)
def test_a_param_that_is_left_alone_keeps_its_default(param):
    form, shown = Form([]), field(param)
    form.fill({shown.name: shown.initial})
    assert repr(shown.read(form)) == repr(param.default)
    assert form.errors == {}


@pytest.mark.parametrize(
    ("schema", "typed", "message"),
    [
        ({"type": "string"}, "", "This is required."),
        ({"type": "integer"}, "", "This is required."),
        ({"type": "integer"}, "1.5", "1.5 is not of type 'integer'."),
        ({"type": "number"}, "NaN", "Enter a number."),
        ({"type": "array"}, "[1,", "This is not valid JSON."),
        ({"type": "string", "format": "date"}, "Monday", "'Monday' is not a 'date'."),
        ({"type": "number"}, "1e999", "Enter a number."),
        ({"type": "string", "format": "date-time"}, "not a date", "Enter a date and time"),
        ({"enum": ["a"]}, '"b"', "'b' is not one of ['a']."),
    ],
)
def test_a_wrong_param_gets_a_message_of_its_own(schema, typed, message):
    form = Form([("param.p", typed)])
    field(ParamSpec(schema)).read(form)
    assert form.errors["param.p"].startswith(message)


@pytest.mark.parametrize(
    ("param", "typed", "value"),
    [
        (defaulting(1, type="integer"), "7.0", 7),
        (defaulting(1, type="number"), ".5", 0.5),
        (defaulting(1), "1e3", 1000),
        (defaulting(0.5), "2", 2.0),
        (defaulting("09:00:00", type="string", format="time"), "17:30", "17:30:00"),
        (
            ParamSpec({"type": "string", "format": "date-time"}),
            "2026-07-01",
            "2026-07-01T00:00:00+00:00",
        ),
        (defaulting([1], type="array", items={"enum": [1, 2]}), "2", [2]),
        (defaulting(["a"], type="array", examples=["a", "b"]), "", []),
    ],
)
def test_a_param_arrives_in_its_own_type(param, typed, value):
    form = Form([("param.p", typed)])
    assert repr(field(param).read(form)) == repr(value)
    assert form.errors == {}


@pytest.mark.parametrize(("default", "typed"), [(3, "1.5"), (3, ""), ([], "{}"), ({}, "7")])
def test_a_plain_default_holds_a_param_to_its_type(default, typed):
    form = Form([("param.p", typed)])
    field(defaulting(default)).read(form)
    assert "param.p" in form.errors


def test_a_choice_offers_a_blank_only_if_the_param_takes_one():
    def offered(*enum):
        return dict(field(defaulting("a", type=["null", "string"], enum=list(enum))).options)

    assert "" not in offered("a") and "" in offered("a", None)


def test_a_tokenizer_is_no_secret():
    kinds = {name: field(defaulting("x"), name).kind for name in ("tokenizer", "tokenizer_token")}
    assert kinds == {"tokenizer": "text", "tokenizer_token": "secret"}


def test_every_face_refuses_a_date_time_that_is_none(stepped):
    stepped.serve(params={"at": defaulting("", type="string", format="date-time")})
    stepped.call(TriggerRun("dag", "default"))
    stepped.call(TriggerRun("dag", "given", conf={"at": "2026-01-31T09:00:00Z"}))
    with pytest.raises(Invalid, match="'not a date' is not a 'date-time'"):
        stepped.call(TriggerRun("dag", conf={"at": "not a date"}))


def test_a_date_alone_is_its_whole_day():
    form = Form([("day", "2026-07-01"), ("zone", "Asia/Tokyo")])
    assert form.instant("day") == datetime(2026, 6, 30, 15, tzinfo=UTC)
    assert form.instant("day", is_end=True) == datetime(2026, 7, 1, 14, 59, 59, 999_999, UTC)


def test_a_secret_inside_a_default_is_masked_and_outlives_an_edit():
    shown = field(defaulting({"host": "a", "password": "hunter2"}))
    text = shown.with_secrets
    assert shown.initial is None and "hunter2" not in str(text.pieces)
    sent = {text.field_of(at): piece for at, piece in enumerate(text.pieces)}
    sent[f"{shown.name}.version"] = text.version
    assert shown.keeps_secret_default(Form(list(sent.items())))
    edit = Form([(name, piece.replace('"a"', '"b"')) for name, piece in sent.items()])
    assert not shown.keeps_secret_default(edit)
    assert shown.read(edit) == {"host": "b", "password": "hunter2"}


def test_a_large_value_is_shown_by_its_start():
    assert abridged({"a": [1, {}], "b": None}) == {"a": [1, {}], "b": None}
    assert abridged({"rows": list(range(10_000)), "last": 1}) == {
        "rows": [*range(499), "… 9,501 more"],
        "…": "… 1 more",
    }


@pytest.mark.parametrize(
    ("typed", "zone", "hour"),
    [("2026-07-01T12:00", "Europe/Paris", 10), ("2026-07-01T12:00+01:00", "Asia/Tokyo", 11)],
)
def test_a_time_is_in_the_viewers_zone_unless_it_has_an_offset(typed, zone, hour):
    assert Form([("at", typed), ("zone", zone)]).instant("at") == datetime(
        2026, 7, 1, hour, tzinfo=UTC
    )


@pytest.mark.parametrize(
    ("typed", "zone", "message"),
    [
        ("2026-03-29T02:30", "Europe/Paris", "skip this time"),
        ("2026-03-29T02:30", "Mars/Olympus", "is not known"),
        ("0001-01-01T00:00", "Asia/Tokyo", "Enter a date and time"),
    ],
)
def test_a_time_that_does_not_exist_is_refused(typed, zone, message):
    form = Form([("at", typed), ("zone", zone)])
    form.instant("at")
    assert message in form.errors["at"]


def test_deeply_nested_json_is_refused_in_a_form_and_cut_short_on_a_page():
    deep = "[" * 700 + "]" * 700
    form = Form([("conf", deep)])
    assert form.json("conf") is None
    assert "nested more than 64 deep" in form.errors["conf"]
    assert json.dumps(abridged(json.loads(deep))).count("[") == 64
    masked = Masker(Sensitive()).value(["token", json.loads(deep)])
    assert json.dumps(masked).count("[") == 64
