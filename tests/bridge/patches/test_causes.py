import pytest

from turbofan.bridge.patches.causes import _summary


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("no answer\nTried:\n  a", "no answer"),
        ("2 items failed:\n  item 7: torn\n  item 9: lost", "2 items failed: item 7: torn"),
        ("Bad rows:\r\n\r\nrow 1", "Bad rows: row 1"),
    ],
)
def test_a_cause_is_the_first_line_and_the_one_that_it_announces(message, cause):
    assert _summary(ValueError(message)) == f"ValueError: {cause}"
