import pytest

from tests.conformance import recorded
from tests.support.replay import as_text, run_dags

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def outcomes(shared_product):
    recorded.install(shared_product.dags)
    outcomes = run_dags(shared_product.serve().api, list(recorded.ALL), at_once=16)
    # This sensor returns True in place of deferring if it starts over 2 s late, on any engine.
    for task in outcomes["wait_deferrable_operators"]["tasks"]:
        if task["task_id"] == "delta" and task.get("return_value") is True:
            del task["return_value"]
    return outcomes


@pytest.mark.parametrize("name", recorded.CASES)
def test_the_outcome_is_airflows(outcomes, name):
    assert as_text(outcomes[name]) == as_text(recorded.expected(name))


@pytest.mark.parametrize("name", recorded.FAULTS)
def test_the_outcome_is_right_where_airflows_is_wrong(outcomes, name):
    assert as_text(outcomes[name]) == as_text(recorded.expected(name))
