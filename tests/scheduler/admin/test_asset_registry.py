import pytest

from tests.support.core import task
from tests.support.turns import Bench
from turbofan.core.outcomes import Succeeded
from turbofan.core.spec import AssetCondition, AssetSpec, DagSpec, ScheduleSpec
from turbofan.scheduler.runs import assets
from turbofan.store.queries.assets import ASSETS, USES

ORDERS = AssetSpec("asset", "orders", "s3://orders", "asset")
MOVED = AssetSpec("asset", "orders", "s3://moved", "asset")
ALIAS = AssetSpec("alias", "exports", group="asset")


@pytest.fixture
def bench(database):
    with database.write() as connection:
        yield Bench(database, connection)


def producer(bench, dag_id, *outlets):
    bench.serve(task("t", outlets=outlets), dag_id=dag_id)
    return bench.run(dag_id).nodes["t"].instances[-1]


def consumer(bench, *needed, dag_id="consumer", catchup=False):
    schedule = ScheduleSpec(assets=AssetCondition("all", needed), catchup=catchup)
    bench.serve(task("t"), dag_id=dag_id, schedule=schedule)


def update(bench, instance, number, asset=ORDERS):
    key = {"name": asset.name, "uri": asset.uri}
    outcome = Succeeded(
        [{"type": "Asset", **key}], [{"dest_asset_key": key, "extra": {"n": number}}]
    )
    assets.record_events(bench.tx, instance, outcome)


def consumed(bench, dag_id="consumer"):
    """The numbers of the events of each of a DAG's runs."""
    return [
        [event["extra"]["n"] for event in assets.consumed_events(bench.connection, run.id)]
        for run in bench.engine.world.dag(dag_id).runs.values()
    ]


def inactive(bench, instance):
    reply = bench.ask(instance, "ValidateInletsAndOutlets")
    return [asset["uri"] for asset in reply["inactive_assets"]]


def test_the_second_asset_of_a_name_is_inactive_until_the_first_is_given_up(bench):
    first, second = producer(bench, "first", ORDERS), producer(bench, "second", MOVED)
    assert (inactive(bench, first), inactive(bench, second)) == ([], [MOVED.uri])
    assets.unregister(bench.tx, "first")
    assert bench.ask(second, "GetAssetByName", name="orders")["uri"] == MOVED.uri


def test_a_dag_can_move_its_own_asset(bench):
    producer(bench, "dag", ORDERS)
    producer(bench, "dag", MOVED)
    assert [asset.uri for asset in ASSETS.where(is_active=True).fetch(bench.connection)] == [
        MOVED.uri
    ]


def test_a_file_that_is_only_run_neither_displaces_a_served_asset_nor_is_scheduled(bench):
    served = producer(bench, "served", ORDERS)
    schedule = ScheduleSpec(assets=AssetCondition("all", (ORDERS,)))
    draft = DagSpec("draft", (task("t", outlets=(MOVED,)),), schedule=schedule)
    assets.register(bench.tx, draft, served=False)
    assert inactive(bench, served) == []
    assert [use.dag_id for use in USES.fetch(bench.connection)] == ["served"]


def test_a_new_consumer_gets_earlier_events_only_with_catchup(bench):
    source = producer(bench, "producer", ORDERS)
    update(bench, source, 1)
    consumer(bench, ORDERS)
    consumer(bench, AssetSpec("uri_ref", uri=ORDERS.uri), dag_id="eager", catchup=True)
    update(bench, source, 2)
    update(bench, source, 3)
    assert (consumed(bench), consumed(bench, "eager")) == ([[2], [3]], [[1, 2], [3]])


def test_a_consumer_whose_file_broke_for_a_while_loses_nothing_that_it_had_queued(bench):
    other = AssetSpec("asset", "other", "s3://other", "asset")
    source = producer(bench, "producer", ORDERS, other)
    consumer(bench, ORDERS, other)
    update(bench, source, 1)
    assets.unregister(bench.tx, "consumer")
    consumer(bench, ORDERS, other)
    update(bench, source, 2, other)
    assert consumed(bench) == [[1, 2]]


def test_one_update_through_two_aliases_is_one_event_and_an_undeclared_alias_is_ignored(bench):
    source = producer(bench, "producer", ALIAS)
    consumer(bench, ALIAS)
    event = {"dest_asset_key": {"name": "daily", "uri": "s3://daily"}, "extra": {"n": 1}}
    outcome = Succeeded(
        [{"type": "AssetAlias", "name": name} for name in ("exports", "files")],
        [event | {"source_alias_name": name} for name in ("exports", "files", "undeclared")],
    )
    assets.record_events(bench.tx, source, outcome)
    assert consumed(bench) == [[1]]
    (seen,) = bench.ask(source, "GetAssetEventByAssetAlias", alias_name="files")["asset_events"]
    assert [run["dag_id"] for run in seen["created_dagruns"]] == ["consumer"]
    assert bench.ask(source, "GetAssetsByAlias", alias_name="undeclared")["assets"] == []


def test_a_task_can_ask_for_the_last_few_events(bench):
    source = producer(bench, "producer", ORDERS)
    for number in range(4):
        update(bench, source, number)
    reply = bench.ask(source, "GetAssetEventByAsset", name="orders", ascending=False, limit=2)
    assert [event["extra"]["n"] for event in reply["asset_events"]] == [3, 2]
