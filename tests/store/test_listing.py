from datetime import UTC, datetime, timedelta

import pytest

from turbofan.core.reasons import Ref
from turbofan.core.spec import DagSource
from turbofan.errors import Invalid
from turbofan.store.listing import pattern_matcher
from turbofan.store.queries.dags import DAGS
from turbofan.store.queries.instances import INSTANCES, of_instances
from turbofan.store.queries.runs import RUNS
from turbofan.store.tables.dags import dags
from turbofan.store.tables.runs import runs, task_instances

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
RUN_IDS = ["Load_a", "load-a", "load%", "back\\slash", "other"]


def filled(table, **values):
    """A row with these values, and a blank in each other column that needs one."""
    blanks = {"TEXT": "", "BOOLEAN": False}
    needed = (c for c in table.c if not c.nullable and c.name != "id")
    return {c.name: blanks.get(str(c.type), 0) for c in needed} | {"updated_at": NOON} | values


@pytest.fixture
def connection(database):
    rows = [
        filled(
            runs,
            dag_id="etl",
            run_id=run_id,
            run_type="manual",
            state="success",
            conf={},
            version_id=n,
            source=DagSource("repo", "etl.py", f"commit{n}"),
            run_after=NOON + timedelta(days=n),
            start_date=NOON,
            end_date=NOON + timedelta(seconds=1.1 * (n // 2 + 1)) if n < 3 else None,
        )
        for n, run_id in enumerate(RUN_IDS)
    ]
    with database.write() as connection:
        connection.execute(runs.insert(), rows)
        yield connection


def run_ids(connection, listing):
    return [run.run_id for run in listing.fetch(connection)]


def test_filters_mean_the_same_on_both_databases(connection):
    def found(**filters):
        return run_ids(connection, RUNS.where(**filters))

    assert found(duration_gt=1.1) == ["load%"]
    assert found(duration_lte=1.1, run_id=None) == ["Load_a", "load-a"]
    assert found(end_date_gt_or_null=NOON + timedelta(seconds=2)) == RUN_IDS[2:]
    assert found(bundle_version="commit4") == ["other"]
    assert found(run_id=[]) == []
    with pytest.raises(Invalid, match="no filter 'colour'"):
        found(colour="red")


def test_patterns_match_alike_in_sql_and_in_python(connection):
    cases = {
        ("load_A", False): ["Load_a", "load-a"],
        ("b%h | OTH", False): ["back\\slash", "other"],
        ("k\\s", False): ["back\\slash"],
        ("~", False): RUN_IDS,
        ("[a-z]*", False): [],
        ("load", True): ["load-a", "load%"],
        ("load%|Load_", True): ["Load_a", "load%"],
    }
    for (pattern, is_prefix), expected in cases.items():
        name = "run_id_prefix_pattern" if is_prefix else "run_id_pattern"
        assert run_ids(connection, RUNS.where(**{name: pattern})) == expected
        assert list(filter(pattern_matcher(pattern, is_prefix), RUN_IDS)) == expected


def test_going_on_after_a_record_gives_the_rest_whatever_the_ties_and_nulls(connection):
    assert run_ids(connection, RUNS.order_by("end_date")) == RUN_IDS
    for order in (["end_date"], ["-duration"], ["state", "-end_date"], ["conf"], ["-run_id"]):
        listing = RUNS.order_by(*order)
        every = listing.fetch(connection)
        assert listing.reversed().fetch(connection) == every[::-1]
        for n, record in enumerate(every):
            assert listing.after(listing.position(record)).fetch(connection) == every[n + 1 :]


def test_dags_are_filtered_by_their_runs(connection):
    connection.execute(dags.insert(), [{"dag_id": d, "is_stale": False} for d in ("etl", "idle")])

    def found(**filters):
        return [dag.dag_id for dag in DAGS.where(**filters).fetch(connection)]

    assert found(last_run_state="success") == found(has_run=RUNS.where(duration_gt=2)) == ["etl"]
    assert found(is_paused=True, has_import_errors=False, named="DL") == ["idle"]


def test_many_instances_are_found_by_their_names(connection):
    run = RUNS.where(run_id="other").first(connection).id
    rows = [
        filled(task_instances, run=run, task_id=task_id, map_index=index, state="none")
        for task_id in "ab"
        for index in range(700)
    ]
    connection.execute(task_instances.insert(), rows)
    refs = [Ref("etl", "other", "ab"[index % 2], index) for index in range(700)]

    found = of_instances(connection, INSTANCES, refs)

    assert sorted((instance.ref for instance in found), key=lambda ref: ref.map_index) == refs
    assert INSTANCES.where(tasks_by_version={4: ["a"], 3: ["b"]}).count(connection) == 700
    assert INSTANCES.where(tasks_by_version={4: []}).count(connection) == 0
    assert INSTANCES.where(map_label_prefix_pattern="69").count(connection) == 22
