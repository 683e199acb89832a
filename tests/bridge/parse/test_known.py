"""What a newer Airflow adds is refused by name. Here, parts of this Airflow stand in for that."""

import pytest

FORGET = """
    from turbofan.bridge.parse.describe import known
    for table in (known.ARGUMENTS, known.TIMETABLES):
        for kind in table:
            table[kind] = " ".join(set(table[kind].split()) - {%r})
    known.TIMETABLES.pop(%r, None)
"""
CRON = "from airflow.sdk import CronTriggerTimetable as Cron, AssetOrTimeSchedule as Either\n"


def test_everything_that_this_airflow_accepts_is_known(forks):
    code = """
        import pkgutil
        from airflow.serialization.encoders import _Serializer
        from turbofan.bridge.parse.describe import known
        kinds = dict(known.ARGUMENTS)
        for kind, path in _Serializer.BUILTIN_TIMETABLES.items():
            for each in (kind, pkgutil.resolve_name(path)):
                kinds[each] = known.TIMETABLES.get(each.__name__)
        result = set()
        for kind, names in kinds.items():
            new = [""] if names is None else known.new_arguments(kind, names)
            result |= {f"{kind.__name__}({name})" for name in new}
    """
    assert forks.evaluate(code) == set()


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("fail_fast", "d = DAG('d', fail_fast=True)"),
        ("tags", "d = DAG('d', tags=['x'])"),
        ("tooltip", "with DAG('d'): TaskGroup('g', tooltip='x')"),
        ("doc_rst", "with DAG('d', default_args={'doc_rst': 'x'}): Empty(task_id='t')"),
        (
            "doc_rst",
            "with DAG('d'): task(lambda end: end, task_id='t', doc_rst='x').expand(end=['a'])",
        ),
        ("extra", "with DAG('d'): Empty(task_id='t', outlets=[Asset('a', extra={'x': 1})])"),
        (
            "run_immediately",
            "d = DAG('d', schedule=Cron('@daily', timezone='UTC', run_immediately=True))",
        ),
        ("OnceTimetable", "d = DAG('d', schedule='@once')"),
        (
            "CronTriggerTimetable",
            "d = DAG('d', schedule=Either(timetable=Cron('@daily', timezone='UTC'), assets=[]))",
        ),
    ],
)
def test_an_unknown_name_stops_only_the_dag_that_uses_it(parser, name, code):
    other = "with DAG('other'), TaskGroup('g'): Empty(task_id='t', outlets=[Asset('b')])"
    parsed = parser.parse(f"\n{CRON}{code}\n{other}", before=FORGET % (name, name))
    assert [dag.dag_id for dag in parsed.dags] == ["other"]
    (problem,) = parsed.problems
    assert f"{name}, which Turbofan does not know" in problem.message
