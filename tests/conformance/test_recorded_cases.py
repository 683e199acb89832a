import pytest

from tests.conformance import recorded
from tests.support.replay import as_text

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def outcomes(shared_product):
    recorded.install(shared_product.dags)
    return recorded.run_all(shared_product.serve().api)


@pytest.mark.parametrize("name", recorded.CASES)
def test_the_outcome_is_airflows(outcomes, name):
    assert as_text(outcomes[name]) == as_text(recorded.expected(name))


@pytest.mark.parametrize("name", recorded.FAULTS)
def test_the_outcome_is_right_where_airflows_is_wrong(outcomes, name):
    assert as_text(outcomes[name]) == as_text(recorded.expected(name))
