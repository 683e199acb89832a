from functools import partial

import pytest

from turbofan.masking import places
from turbofan.masking.names import Sensitive
from turbofan.web.forms import Form
from turbofan.web.secret_text import SecretText

CONFIG = '{"city": "Zürich", "password": "h\\u00fcnter", "n": 1.10}'


def save(stored, key="cfg", **changes):
    """Send the form as a browser would. Returns the new text, or else the message."""
    field = SecretText("v", stored, partial(places.in_setting, Sensitive(), name=key))
    sent = {field.field_of(at): piece for at, piece in enumerate(field.pieces)}
    sent |= {"v.version": field.version} | {f"v.{name}": new for name, new in changes.items()}
    form = Form(list(sent.items()))
    text = field.read(form)
    return form.errors.get("v", text)


@pytest.mark.parametrize("stored", [CONFIG, "a\r\nb\nc\r", "\n x ", "", "a=1\r\ntoken=x\r\n"])
@pytest.mark.parametrize("key", ["cfg", "api_token"])
def test_a_text_that_is_left_alone_keeps_every_character(stored, key):
    assert save(stored, key) == stored


def test_an_edit_beside_a_secret_changes_nothing_else():
    assert save(CONFIG, text1=', "n": 1.10, "x": 2}') == CONFIG[:-1] + ', "x": 2}'
    assert save("a\r\nb\nc\r\ntoken=x", text0="a\nb\nC\ntoken=") == "a\r\nb\nC\r\ntoken=x"


@pytest.mark.parametrize(
    ("stored", "typed", "saved"),
    [
        (CONFIG, 'nü"w', CONFIG.replace("h\\u00fcnter", 'nü\\"w')),
        ('{"pin_token": 12}', "34", '{"pin_token": 34}'),
        ('{"token": "12"}', "34", '{"token": "34"}'),
        ("db://me:old@h", "p@ss word", "db://me:p%40ss%20word@h"),
        ("key: 1\nsecret: old", "line 1\nline 2\n", "key: 1\nsecret: line 1\nline 2\n"),
    ],
)
def test_a_new_secret_is_written_as_its_place_needs(stored, typed, saved):
    assert save(stored, choice0="replace", new0=typed) == saved


def test_a_secret_can_be_removed_or_the_whole_text_written_anew():
    assert save(CONFIG, choice0="remove", text0='{"a": 1') == '{"a": 1, "n": 1.10}'
    assert save(CONFIG, anew="on", all="plain") == "plain"


@pytest.mark.parametrize(
    ("stored", "changes", "message"),
    [
        (CONFIG, {"new0": "typed"}, "Choose Replace"),
        (CONFIG, {"choice0": "replace"}, "Enter the new secret"),
        (CONFIG, {"choice0": "replace", "new0": "new\n"}, "line break"),
        (CONFIG, {"choice0": "replace", "new0": "***"}, "is the mask"),
        (CONFIG, {"anew": "on", "all": '{"password": "***"}'}, "is the mask"),
        (CONFIG, {"anew": "on"}, "Enter the new text"),
        (CONFIG, {"text1": ", n: 2}"}, "not valid JSON"),
        (CONFIG, {"text0": '{"in_view": '}, "bring it into view"),
        ("token=old", {"text0": "token=NEW"}, "would change a secret"),
        (CONFIG, {"version": "of another text"}, "has changed since"),
    ],
)
def test_an_edit_that_would_store_a_wrong_secret_is_refused(stored, changes, message):
    assert message in save(stored, **changes)
