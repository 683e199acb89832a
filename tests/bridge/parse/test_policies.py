"""Cluster policies, and what plugins add."""

import textwrap

import pytest

from turbofan.core.graph import Graph

DAGS = """
    for name in ("a", "skipped", "wrong"):
        with DAG(name):
            Empty(task_id="plain")
            BashOperator.partial(task_id="mapped").expand(bash_command=["true"])
"""
LOCAL_SETTINGS = """
    import sys
    from airflow import settings
    sys.path.append(str(root / "config"))
    settings.import_local_settings()
"""
PLUGINS = """
    from airflow import settings
    settings.PLUGINS_FOLDER = str(root / "plugins")
    __import__("sys").path.append(settings.PLUGINS_FOLDER)
"""


def test_policies_change_skip_or_refuse_a_dag(parser):
    parser.write(
        "config/airflow_local_settings.py",
        """
        from airflow.exceptions import AirflowClusterPolicySkipDag, AirflowClusterPolicyViolation
        def dag_policy(dag):
            if dag.dag_id == "skipped":
                raise AirflowClusterPolicySkipDag()
            if dag.dag_id == "wrong":
                raise AirflowClusterPolicyViolation("it needs a tag")
            dag.max_active_runs = 2
        def task_policy(task):
            task.retries = 5
        def task_instance_mutation_hook(task_instance):
            if task_instance.operator == "BashOperator":
                task_instance.queue = task_instance.dag_id + "_shell"
        """,
    )
    parsed = parser.parse(DAGS, before=LOCAL_SETTINGS)
    (dag,) = parsed.dags
    assert dag.max_active_runs == 2
    assert {(task.retries, task.queue) for task in dag.tasks} == {(5, "default"), (5, "a_shell")}
    assert [(p.dag_id, p.message) for p in parsed.problems] == [
        ("wrong", "A cluster policy refuses this DAG: it needs a tag")
    ]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("if task_instance.try_number > 1: task_instance.queue = 'q'", "reads 'try_number'"),
        ("getattr(task_instance, 'run_id', None)", "reads 'run_id'"),
        ("dag_run and dag_run.conf", "reads 'dag_run.conf'"),
        ("task_instance.run_as_user = 'etl'", "sets 'run_as_user'"),
    ],
)
def test_a_mutation_hook_that_needs_a_run_is_refused(parser, body, words):
    hook = f"def task_instance_mutation_hook(task_instance, dag_run):\n    {body}"
    parser.write("config/airflow_local_settings.py", hook)
    problem = parser.problem("\nwith DAG('d'): Empty(task_id='t')", before=LOCAL_SETTINGS)
    assert f"task_instance_mutation_hook {words}" in problem.message


PLUGIN = """
    from airflow.listeners import hookimpl
    from airflow.plugins_manager import AirflowPlugin
    from airflow.task.priority_strategy import PriorityWeightStrategy
    from airflow.timetables.base import Timetable

    class ByName(PriorityWeightStrategy):
        def get_weight(self, ti):
            return 100 * len(ti.task_id) - ti.try_number

    class Named(Timetable):
        def generate_run_id(self, **_):
            return "own"

    class Listener:
        @hookimpl
        def on_dag_run_running(self, dag_run, msg): ...
        @hookimpl
        def on_task_instance_failed(self, previous_state, task_instance, error): ...
        @hookimpl
        def on_asset_created(self, asset): ...

    class Team(AirflowPlugin):
        name = "team"
        priority_weight_strategies = [ByName]
        timetables = [Named]
        listeners = [Listener()]
        external_views = [{"name": "Wiki"}]
"""


def test_a_plugin_gives_weights_and_listeners(parser):
    parser.write("plugins/team.py", PLUGIN)
    dag = parser.dag(
        """
        from team import ByName
        with DAG("d"):
            Empty(task_id="a", weight_rule=ByName())
            Empty(task_id="bb", weight_rule="team.ByName")
        """,
        before=PLUGINS,
    )
    assert [task.priority for task in dag.tasks] == [100, 200]
    assert dag.hooked_states == ("running",)
    assert all(task.has_failure_hooks and not task.has_success_hooks for task in dag.tasks)


def test_only_weights_that_a_team_chose_count_against_other_dags(parser):
    parser.write(
        "config/airflow_local_settings.py",
        """
        def task_instance_mutation_hook(task_instance):
            if task_instance.task_id == "hooked":
                task_instance.priority_weight = 50
        """,
    )
    dags = parser.parse(
        """
        for name, options in {
            "plain": {},
            "upstream": {"weight_rule": "upstream"},
            "low": {"priority_weight": 0},
            "high": {"priority_weight": 5},
        }.items():
            with DAG(name, default_args=options):
                Empty(task_id="a") >> Empty(task_id="b") >> Empty(task_id="c")
        with DAG("urgent"):
            Empty(task_id="a") >> Empty(task_id="b", priority_weight=9) >> Empty(task_id="c")
        with DAG("policy"):
            Empty(task_id="hooked") >> Empty(task_id="b") >> Empty(task_id="c")
        """,
        before=LOCAL_SETTINGS,
    ).dags
    assert {dag.dag_id: [v.precedence for v in Graph(dag).tasks.values()] for dag in dags} == {
        "plain": [1, 1, 1],
        "upstream": [1, 1, 1],
        "low": [0, 0, 0],
        "high": [5, 5, 5],
        "urgent": [9, 9, 1],
        "policy": [50, 1, 1],
    }


def test_a_timetable_that_names_its_runs_is_refused(parser):
    parser.write("plugins/team.py", PLUGIN)
    problem = parser.problem("\nimport team\nd = DAG('d', schedule=team.Named())", before=PLUGINS)
    assert "Named has its own generate_run_id" in problem.message


def test_the_parts_of_plugins_that_have_no_effect_are_named(parser):
    parser.write("plugins/team.py", PLUGIN)
    parser.write("plugins/broken.py", "import nowhere")
    report = (
        "from turbofan.bridge.helpers.plugins_report import findings\nresult = dict(findings())"
    )
    found = parser.forks.evaluate(textwrap.dedent(PLUGINS) + report, root=parser.folder)
    broken = f"plugin {parser.folder}/plugins/broken.py"
    assert found.keys() == {broken, "plugin team", "listener on_asset_created"}
    assert "nowhere" in found[broken] and "external_views" in found["plugin team"]
