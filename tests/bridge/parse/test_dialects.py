import pytest

from turbofan.core.spec import AlarmSpec
from turbofan.operations import installation
from turbofan.settings import Settings

PRELUDE = """
from datetime import datetime, timedelta
import airflow.utils.dates
from airflow import DAG
from airflow.decorators import task
from airflow.operators.empty import EmptyOperator
from airflow.utils.trigger_rule import TriggerRule
START = datetime(2024, 1, 1)
"""
DAILY = "dag = DAG('d', schedule='@daily', start_date=START)"
OLD = "import airflow.operators.dummy\n"
TWO = {"TURBOFAN_DIALECT": "2"}


def parse(parser, code, **options):
    parser.write("dag.py", PRELUDE + code)
    return parser.parse_file("dag.py", **options)


def dag_of(parser, code, **options):
    parsed = parse(parser, code, **options)
    assert not parsed.problems, parsed.problems
    return parsed.dags[0]


@pytest.mark.parametrize(
    "spelling",
    [
        "from airflow.operators import dummy",
        "from airflow.utils.dates import days_ago",
        "airflow.utils.dates.days_ago(1)",
        "def make():\n import airflow.operators.dummy\nmake()",
        "DAG('other', schedule_interval=None)",
        "EmptyOperator(task_id='a', dag=dag, task_concurrency=1)",
        "EmptyOperator(task_id='a', dag=dag, trigger_rule=TriggerRule.DUMMY)",
        "dag.following_schedule(START)",
        "from team import shared",
    ],
)
def test_an_old_spelling_anywhere_gives_the_whole_file_dialect_2(parser, spelling):
    parser.write("team/shared.py", "from . import inner")
    parser.write("team/inner.py", OLD)
    dag = dag_of(parser, f"{DAILY}\n{spelling}", env={"TURBOFAN_DIALECT": "3"})
    assert (dag.dialect, dag.schedule.has_intervals, dag.schedule.catchup) == (2, True, True)


@pytest.mark.parametrize(
    "code",
    [
        "",
        "try:\n from airflow.utils.dates import days_ago\nexcept ImportError:\n pass",
        "try:\n import airflow.sdk\nexcept ImportError:\n import airflow.operators.dummy",
        "def later():\n import airflow.operators.dummy",
        "DAG('other', default_args={'provide_context': True})",
        "'''\nimport airflow.operators.dummy\n'''",
    ],
)
def test_the_setting_decides_for_a_file_that_either_airflow_loads(parser, code):
    unset, two, three = (
        dag_of(parser, f"{DAILY}\n{code}", env={"TURBOFAN_DIALECT": value}) for value in " 23"
    )
    assert (unset.dialect, unset.needs_dialect, unset.schedule) == (3, True, three.schedule)
    assert (three.dialect, three.needs_dialect, three.schedule.catchup) == (3, False, False)
    assert (two.dialect, two.needs_dialect, two.schedule.catchup) == (2, False, True)


@pytest.mark.parametrize("code", ["import airflow.sdk", OLD + "import helper"])
def test_a_file_that_needs_the_sdk_has_dialect_3_whatever_else(parser, code):
    parser.write("helper.py", "from airflow.sdk import task")
    dag = dag_of(parser, f"{code}\n{DAILY}", env=TWO)
    assert (dag.dialect, dag.schedule.has_intervals, dag.schedule.catchup) == (3, False, False)


@pytest.mark.parametrize(
    ("arguments", "differs"),
    [
        ("start_date=START", True),
        ("schedule='@daily', start_date=START, catchup=False", True),
        ("schedule=None, start_date=START", False),
        ("schedule='@once', start_date=START", False),
        ("schedule=Interval('@daily', 'UTC'), start_date=START", True),
        ("schedule=Interval('@daily', 'UTC'), start_date=START, catchup=True", False),
        ("", False),
    ],
)
def test_a_dialect_is_needed_only_where_the_runs_would_differ(parser, arguments, differs):
    imports = "from airflow.timetables.interval import CronDataIntervalTimetable as Interval"
    assert dag_of(parser, f"{imports}\ndag = DAG('d', {arguments})").needs_dialect == differs


def test_what_a_team_chose_wins_over_the_old_defaults(parser):
    assert not dag_of(parser, f"{DAILY}\ndag.catchup = False\n{OLD}").schedule.catchup
    settings = {
        "AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT": "False",
        "AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS": "False",
    }
    schedule = dag_of(parser, OLD + DAILY, env=settings).schedule
    assert not schedule.catchup and not schedule.has_intervals


def test_slas_become_alarms_in_dialect_2_alone(parser):
    code = """
with DAG('d', schedule='@daily', start_date=START, default_args={'sla': timedelta(hours=1)}):
    EmptyOperator(task_id='a'), EmptyOperator(task_id='b'), EmptyOperator(task_id='c', sla=None)
    EmptyOperator(task_id='d', sla=timedelta(seconds=5))
with DAG('later', schedule='@daily', start_date=START):
    EmptyOperator(task_id='e').sla = timedelta(seconds=9)
"""
    (old, later), new = parse(parser, code, env=TWO).dags, dag_of(parser, code)
    assert [(alarm.delay_s, alarm.task_ids) for alarm in later.alarms] == [(9, ("e",))]
    assert set(old.alarms) == {
        AlarmSpec("sla:3600.0", "data_interval_end", 3600, ("a", "b"), ("scheduled",)),
        AlarmSpec("sla:5.0", "data_interval_end", 5, ("d",), ("scheduled",)),
    }
    assert "has_sla" not in old.details
    assert not new.alarms and new.details["has_sla"]


def test_dag_bag_takes_airflow_2s_arguments(parser):
    parser.write("inner/one.py", "from airflow import DAG\ndag = DAG('inner')")
    code = f"""
from airflow.models import DagBag
folder = {str(parser.folder / "inner")!r}
bags = DagBag(folder, include_examples=False, read_dags_from_db=False), DagBag(folder, False, True)
assert [bag.dag_ids for bag in bags] == [["inner"]] * 2
{DAILY}"""
    assert dag_of(parser, code).dialect == 2


def test_the_pod_operators_resources_become_the_containers(forks):
    arguments = forks.evaluate("""
        import sys
        from types import SimpleNamespace
        from turbofan.bridge.patches.airflow2.arguments import of_pod_operator
        sys.modules["kubernetes.client"] = SimpleNamespace(V1ResourceRequirements=SimpleNamespace)
        result = []
        init = of_pod_operator(lambda self, **arguments: result.append(arguments))
        init(None, resources={"request_memory": "2G", "limit_cpu": "1"})
        init(None, resources={"cpus": 1})
    """)
    assert vars(arguments[0].pop("container_resources")) == {
        "requests": {"memory": "2G"},
        "limits": {"cpu": "1"},
    }
    assert arguments == [{}, {"resources": {"cpus": 1}}]


def test_the_docker_operators_flag_becomes_a_word_and_its_volumes_mounts(forks):
    results = forks.evaluate("""
        import sys
        from types import SimpleNamespace
        from turbofan.bridge.patches.airflow2.arguments import of_docker_operator
        sys.modules["docker.types"] = SimpleNamespace(Mount=lambda *a, read_only: (*a, read_only))
        result = []
        init = of_docker_operator(lambda self, **arguments: result.extend(arguments.values()))
        for value in True, False, "force":
            init(None, auto_remove=value)
        init(None, volumes=["/data:/in:ro", "cache:/cache"], mounts=["own"])
        try:
            init(None, volumes=["/data:/in:z"])
        except ValueError as error:
            result.append(str(error))
    """)
    mounts = ["own", ("/in", "/data", "bind", True), ("/cache", "cache", "volume", False)]
    assert results[:4] == ["success", "never", "force", mounts]
    assert "'/data:/in:z'" in results[4] and "mounts=" in results[4]


def test_every_bigquery_operator_takes_the_old_name_of_its_connection(forks):
    connections = forks.evaluate("""
        from types import ModuleType
        from airflow.sdk import BaseOperator
        from turbofan.bridge.patches.airflow2.arguments import adapt_bigquery_operators

        class BigQueryAnyOperator(BaseOperator):
            def __init__(self, *, gcp_conn_id="default", **kwargs):
                super().__init__(**kwargs)
                self.gcp_conn_id = gcp_conn_id

        module = ModuleType(BigQueryAnyOperator.__module__)
        module.operator = BigQueryAnyOperator
        adapt_bigquery_operators(module)
        given = {}, {"bigquery_conn_id": "old"}
        result = [BigQueryAnyOperator(task_id="t", **each).gcp_conn_id for each in given]
    """)
    assert connections == ["default", "old"]


@pytest.mark.parametrize(
    ("error", "release"),
    [
        (
            ImportError(
                "cannot import name 'BigQueryExecuteQueryOperator' from "
                "'airflow.providers.google.cloud.operators.bigquery' (/lib/bigquery.py)"
            ),
            "google==10.26.0",
        ),
        (
            AttributeError(
                "module 'airflow.providers.google.cloud.operators.bigquery' has no attribute "
                "'BigQueryCreateEmptyTableOperator'"
            ),
            "google==16.1.0",
        ),
        (
            ImportError("cannot import name 'automl' from 'airflow.providers.google.operators'"),
            "google==18.1.0",
        ),
        (
            ModuleNotFoundError("No module named 'airflow.providers.postgres.operators'"),
            "postgres==5.14.0",
        ),
        (
            TypeError(
                "Invalid arguments were passed to GCSToGCSOperator (task_id: t). "
                "Invalid arguments were:\n**kwargs: {'delegate_to': 'someone'}"
            ),
            "google==10.26.0",
        ),
    ],
)
def test_what_a_provider_removed_is_named_with_its_last_release(forks, error, release):
    code = "from turbofan.bridge.parse.describe.remedies import for_error\nresult = for_error(e)"
    assert f"pip install apache-airflow-providers-{release}" in forks.evaluate(code, e=error)


def test_what_would_fail_only_when_it_runs_is_found_and_stops_nothing(parser):
    code = """
from airflow.operators.bash import BashOperator
def helper(run):
    from airflow.utils.session import create_session
    create_session()
def page(context):
    helper(context["dag_run"].get_task_instances())
    context["ti"].set_state("failed")
def work(dag_run, client):
    import airflow.providers.zendesk.hooks.zendesk
    from airflow.operators.bash_operator import BashOperator
    from airflow.operators.python import get_current_context
    client.set_state(dag_run.conf)
    try:
        import airflow.nowhere
    except ImportError:
        pass
with DAG('d', on_failure_callback=page):
    task(work)(client=None)
    BashOperator(task_id='b', bash_command='{{ ti.job_id }} {{ conf.get("a", "dag.run") }} dag.run')
    BashOperator(task_id='c', bash_command='{{ dag_run.conf.get("a") }}')
"""
    expected = [
        "page() uses ti.set_state",
        "dag.py:11: helper() uses create_session",
        "dag.py:18: work() imports airflow.providers.zendesk.hooks.zendesk. ",
        "task 'b' uses ti.job_id",
        "task 'b' uses conf.get",
    ]
    warnings = dag_of(parser, code).warnings
    assert len(warnings) == len(expected), warnings
    assert all(words in warning for words, warning in zip(expected, warnings, strict=True))
    assert "pip install apache-airflow-providers-zendesk" in warnings[2]
    assert dag_of(parser, code, env=TWO).warnings == warnings[:-1]


def test_what_only_tests_may_do_is_found_with_its_remedy(parser):
    code = """
from airflow.models import TaskInstance, XCom
def work(ti, **context):
    assert not isinstance(ti, TaskInstance) and ti.hostname and dag.is_paused
    TaskInstance(context["task"], context["execution_date"]).current_state()
    dag.create_dagrun()
    XCom.clear()
with DAG('d') as dag:
    task(work)()
"""
    making, creating, clearing = dag_of(parser, code).warnings
    assert "makes a task instance" in making and "dag_run.get_task_instance(" in making
    assert "dag.create_dagrun" in creating and "TriggerDagRunOperator" in creating
    assert "XCom.clear" in clearing and "XCom.delete()" in clearing


def test_what_is_gone_raises_an_error_with_its_remedy(forks):
    errors = forks.evaluate("""
        from datetime import datetime
        from airflow.models import TaskInstance
        from airflow.sdk import DAG, BaseOperator
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
        from turbofan.bridge.sdk import DagRun
        operator, result = BaseOperator(task_id="t"), []
        for use in (
            lambda: TaskInstance(operator, datetime.now()),
            lambda: operator.run(),
            lambda: DAG("d").create_dagrun(),
            lambda: RuntimeTaskInstance.model_construct().set_state("failed"),
            lambda: DagRun.model_construct().get_dag(),
            lambda: DAG("d").misspelt,
        ):
            try:
                use()
            except (AttributeError, TypeError) as error:
                result.append(str(error))
    """)
    remedies = (
        *("dag_run.get_task_instance(", "turbofan tasks test", "TriggerDagRunOperator"),
        *("raise an exception", "the context's dag", "has no attribute 'misspelt'"),
    )
    assert all(words in error for words, error in zip(remedies, errors, strict=True))


@pytest.mark.parametrize(
    ("environ", "value"),
    [({}, "False"), (TWO, "True"), (TWO | {"AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT": "no"}, "no")],
)
def test_the_settings_that_are_shown_have_the_dialects_defaults(environ, value, tmp_path):
    settings = Settings.load({"AIRFLOW_HOME": str(tmp_path), **environ})
    assert installation.config_value(settings, "scheduler", "catchup_by_default") == value
