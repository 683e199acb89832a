"""A field of a request is either understood or refused."""

import pytest

from tests.support.core import task
from tests.support.turns import Bench
from turbofan.errors import Invalid
from turbofan.scheduler.sdk.registry import ANSWERS
from turbofan.worker.process import outcomes


def test_every_field_of_the_sdks_requests_is_known():
    from airflow.sdk.execution_time.comms import ToSupervisor

    known = {name: answer.request.__struct_fields__ for name, answer in ANSWERS.items()}
    known |= outcomes.FIELDS
    unknown = {
        f"{model.__name__}.{field}"
        for model in ToSupervisor.__origin__.__args__
        if model.__name__ in known
        for field in model.model_fields
        if field not in (*known[model.__name__], "type", "ti_id", "try_number")
    }
    assert unknown == {"TriggerDagRun.partition_key"}


def test_an_unknown_field_is_refused_by_name_once_it_asks_for_something(database):
    with database.write() as connection:
        bench = Bench(database, connection)
        bench.serve(task("t"))
        instance = bench.run().nodes["t"].instances[-1]
        request = {"name": "a", "uri": None, "newer": False}

        reply = bench.ask(instance, "GetAssetEventByAsset", **request, extra=None)
        assert reply["asset_events"] == []
        with pytest.raises(Invalid, match="'extra' in the request GetAssetEventByAsset"):
            bench.ask(instance, "GetAssetEventByAsset", **request, extra={"region": "eu"})


def test_an_unknown_field_in_a_tasks_report_is_refused_by_name():
    with pytest.raises(Invalid, match="'loop_decision' in the request SucceedTask"):
        outcomes.outcome_of({"type": "SucceedTask", "loop_decision": "again"})
