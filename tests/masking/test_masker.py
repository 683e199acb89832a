import base64
import html
import json
import shlex
from urllib.parse import quote, quote_plus, urlencode

import pytest

from turbofan.core.spec import ParamSpec
from turbofan.masking import finding
from turbofan.masking.masker import FEW_SPELLINGS, Masker
from turbofan.masking.names import Sensitive
from turbofan.settings import AirflowConfig

SENSITIVE = Sensitive()
AWKWARD = """p@ss/wörd+"it's" 100%&\\\nline two"""


def knowing(*secrets):
    masker = Masker(SENSITIVE)
    masker.learn(secrets)
    return masker


def test_a_name_is_sensitive_in_any_case_or_punctuation(tmp_path):
    def load(**settings):
        environ = {f"AIRFLOW__CORE__{key.upper()}": value for key, value in settings.items()}
        return Sensitive.load(AirflowConfig(environ | {"AIRFLOW_HOME": str(tmp_path)}))

    assert SENSITIVE.matches("Stripe API-Key")
    assert not SENSITIVE.matches("card pin")
    assert load(sensitive_var_conn_names="x1, Card_Pin").matches("card pin")
    assert not load(hide_sensitive_var_conn_fields="False").matches("password")


@pytest.mark.parametrize(
    "write",
    [
        str,
        repr,
        json.dumps,
        quote,
        quote_plus,
        shlex.quote,
        html.escape,
        lambda secret: repr(secret.encode()),
        lambda secret: json.dumps(secret, ensure_ascii=False),
        lambda secret: repr([json.dumps({"a": secret})]),
        lambda secret: json.dumps(json.dumps(secret)),
        lambda secret: urlencode({"__extra__": json.dumps({"a": secret})}),
    ],
)
def test_a_secret_is_masked_and_found_however_it_is_escaped(write):
    masker, text = knowing(AWKWARD), write(f"1{AWKWARD}2")
    assert "1***2" in masker.text(text)
    assert masker.known_in({"rows": [text]}) == [AWKWARD]


@pytest.mark.parametrize("others", [0, FEW_SPELLINGS])
def test_secrets_that_overlap_leave_no_part_of_either(others):
    masker = knowing("abcdefgh", "fghijk", *(f"other-{n}" for n in range(others)))
    assert masker.text("< abcdefghijk fghijkfghijk >") == "< *** ****** >"


def test_what_a_copy_learns_stays_with_the_copy():
    masker = knowing("first-secret")
    masker.copy().learn(["second-secret"])
    assert masker.text("first-secret second-secret") == "*** second-secret"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at redis://:p/w@ss@h:1/0 now", "at redis://:***@h:1/0 now"),
        ("a://u:one@h,b://u:two@h", "a://u:***@h,b://u:***@h"),
        ("http://h:8080/find?mail=me@example.org", None),
        ("{'api_token': 'it\\'s', 'n': 'x'}", "{'api_token': '***', 'n': 'x'}"),
        ('{"Password":"x"}', '{"Password":"***"}'),
        ("the token: expired", None),
    ],
)
def test_a_secret_that_its_place_gives_away_need_not_be_known(text, shown):
    assert knowing().text(text) == (shown or text)


def test_a_value_is_masked_at_any_depth_and_in_its_keys():
    value = {"user": "me", "known-one": [{"token": {"a": ["one"], "pin": 1234, "on": True}}]}
    shown = {"user": "me", "***": [{"token": {"a": ["***"], "pin": "***", "on": True}}]}
    assert knowing("known-one").value(value) == shown
    for _ in range(300):
        value = [value]
    assert "known-one" not in str(knowing("known-one").value(value))


@pytest.mark.parametrize(
    "value",
    [
        '{"host": "h", "db": {"password": "s3\\u0063ret"}}',
        '{"host": "h", "password": "s3cret",}',
        "{'host': 'h', 'password': 's3cret'}",
        "host: h\npassword: s3cret\n",
        "Server=h;Password=s3cret;Port=1",
        '["https://me:s3%63ret@h"]',
    ],
)
def test_the_secret_inside_a_variable_is_found_in_any_format(value):
    assert knowing(*finding.in_variable(SENSITIVE, "cfg", value)).text("h s3cret") == "h ***"


def test_a_runs_secrets_are_those_of_its_conf_and_its_params():
    params = {
        "pin": ParamSpec({"format": "password"}),
        "api_key": ParamSpec({}, has_default=True, default="by-default"),
        "city": ParamSpec({}, has_default=True, default="Zürich"),
    }
    conf = {"pin": "typed", "db": {"password": "nested"}, "city": "Bern"}
    assert set(finding.in_params(SENSITIVE, params, conf)) == {"typed", "by-default", "nested"}


@pytest.mark.parametrize("before", [b"", b"a", b"me", b"me:"])
@pytest.mark.parametrize("secret", ["s3cret-1", "s3cret-12", "s3cret-123", AWKWARD])
def test_a_secret_is_masked_in_bytes_which_are_stored_as_base64(before, secret):
    stored = base64.b64encode(before + secret.encode() + b"!").decode()
    assert knowing(secret).known_in({"__data__": stored}) == [secret]
    head, tail = knowing(secret).text(stored).split("***")
    assert len(head) <= 4 and len(tail.rstrip("=")) <= 2


def test_switches_and_counts_under_sensitive_names_are_no_secrets():
    masker = knowing(*finding.in_variable(SENSITIVE, "use_proxy", "False"))
    assert masker.text("dry_run=False") == "dry_run=False"
    counts = {"total_tokens": 512, "token_count": 7}
    hidden = {"token": 123456, "tokens": ["abc"]}
    assert masker.value(counts | hidden) == counts | {"token": "***", "tokens": ["***"]}
