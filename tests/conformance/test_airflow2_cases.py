"""The dialect 2 cases give what Airflow 2.11 gave. See `airflow2_outcomes`."""

import json
import shutil

import pytest

from tests.conformance import airflow2_outcomes
from tests.conformance.airflow2_outcomes import CASES, as_text

pytestmark = pytest.mark.timeout(600)

RECORDED = {
    dag_id: outcome
    for file in sorted(CASES.glob("*.json"))
    for dag_id, outcome in json.loads(file.read_text()).items()
}


@pytest.fixture(scope="module")
def outcomes(shared_product):
    notes = shared_product.folder / "notes"
    notes.mkdir()
    for file in CASES.glob("*.py"):
        shutil.copy(file, shared_product.dags)
    server = shared_product.serve(env=airflow2_outcomes.UNPAUSED | {"CASE_NOTES": str(notes)})
    return airflow2_outcomes.on_turbofan(server.api, RECORDED, notes, timeout=60)


@pytest.mark.parametrize("dag_id", RECORDED)
def test_the_outcome_is_airflow_2s(outcomes, dag_id):
    assert as_text(outcomes[dag_id]) == as_text(RECORDED[dag_id])
