from collections import OrderedDict
from datetime import datetime
from decimal import Decimal
from http import HTTPStatus
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from turbofan.bridge.values.encoding import encode
from turbofan.masking.masker import Masker
from turbofan.masking.names import Sensitive
from turbofan.operations.values import readable
from turbofan.web.text import abridged


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ({"plain": [1, None]}, {"plain": [1, None]}),
        ([2**70, float("nan"), HTTPStatus.OK], ["1180591620717411303424", "nan", 200]),
        (Decimal("7.50"), "decimal.Decimal(7.50)"),
        (
            datetime(2025, 1, 2, tzinfo=ZoneInfo("UTC")),
            "datetime.datetime(2025-01-02T00:00:00+00:00)",
        ),
        ({1: "a", "1": "b", 2: ("c",)}, {"1 (not text)": "a", "1": "b", "2": "(c)"}),
        (OrderedDict(a=np.eye(2)), {"a": "<numpy.ndarray>"}),
    ],
)
def test_a_stored_value_is_shown_without_its_envelope(value, shown):
    assert readable(encode(value)) == shown


def test_the_api_names_the_version_of_airflows_own_forms():
    assert readable(encode(Decimal(1)), as_airflow=True) == "decimal.Decimal@version=1(1)"


def test_a_secret_is_masked_by_its_name_in_any_dict_and_a_long_one_is_cut_short():
    value = [OrderedDict(password="hush"), {"token": "hush"} | dict.fromkeys(range(10_000))]
    ordered, long = readable(Masker(Sensitive()).value(abridged(encode(value))))
    assert (ordered, long["token"], long["0"]) == ({"password": "***"}, "***", None)
    assert "more" in long["…"]
