import codecs
import os
import zipfile

import pytest

from tests.support.authoring import HEADER


@pytest.mark.parametrize(
    ("code", "line", "words"),
    [
        ("x = 1\ndef f(:", 3, "SyntaxError: invalid syntax"),
        ("import bs5", 2, "pip install bs5"),
        (
            "from airflow.providers.zendesk.hooks.zendesk import ZendeskHook",
            2,
            "pip install apache-airflow-providers-zendesk",
        ),
        (
            "from airflow.providers.apache.pig.operators.pig import PigOperator",
            2,
            "pip install apache-airflow-providers-apache-pig",
        ),
        (
            "from airflow.hooks.oracle_hook import OracleHook",
            2,
            "pip install apache-airflow-providers-oracle",
        ),
        (
            "from airflow.providers.sqlite.operators.sqlite import SqliteOperator",
            2,
            "providers-sqlite==3.9.1. Its successor is SQLExecuteQueryOperator",
        ),
        ("from airflow.operators.subdag import SubDagOperator", 2, "Use a TaskGroup"),
        ("import sys\nsys.exit(3)", 3, "exits, with 3"),
        ("open('nowhere.yaml')", 2, "Build it from __file__"),
        ("with DAG('d'):\n Empty(task_id='t')\n Empty(task_id='t')", 4, "an id of its own"),
        ("with DAG('d'):\n TaskGroup('g', pool='p', pool_slots=0)", 3, "'g': pool_slots must"),
        ("d = DAG('d', schedule='every day')", 2, "Correct the cron expression"),
        ("d = DAG('d', schedule='@daily', schedule_interval='@hourly')", 2, "only one of them"),
        ("from airflow.models import Pool\nPool.get_pools()", 3, "Airflow's database"),
        (
            "with DAG('d'):\n a, b, c = (Empty(task_id=t) for t in 'abc')\n a >> b >> c >> b",
            3,
            "has a cycle: b >> c >> b",
        ),
        (
            "with DAG('d'):\n BashOperator.partial(task_id='t', max_active_tis_per_dag='two')"
            ".expand(bash_command=['x'])",
            3,
            "Task 't' has a bad value for max_active_tis_per_dag",
        ),
        ("a = DAG('d')\nb = DAG('d', schedule='@daily')", 3, "first is made at line 2"),
        (
            "with DAG('d'):\n BashOperator(task_id='t', bash_command='x', weight_rule='heavy')",
            3,
            "unknown weight_rule 'heavy'",
        ),
    ],
)
def test_a_fault_is_named_with_its_line_and_remedy(parser, code, line, words):
    problem = parser.problem(f"\n{code}")
    assert words in problem.message
    assert (problem.file, problem.line) == (str(parser.folder / "dag.py"), line)
    assert "turbofan/" not in problem.traceback and "site-packages" not in problem.traceback


def test_a_fault_in_a_helper_names_the_helper(parser):
    helper = parser.write("lib/helper.py", "def build():\n    return 1 / 0")
    problem = parser.problem("\nfrom lib.helper import build\nbuild()")
    assert (problem.file, problem.line) == (str(helper), 2)
    assert problem.message == "ZeroDivisionError: division by zero"
    assert 'dag.py", line 3' in problem.traceback


def test_a_secret_in_an_error_is_masked(parser):
    problem = parser.problem("""
        from airflow.sdk.log import mask_secret
        mask_secret("hunter" + "2222")
        raise ValueError("bad login hunter" + "2222")
    """)
    assert problem.message == "ValueError: bad login ***"


REFUSED = """
    from airflow.sdk import *
    from airflow.timetables.base import Timetable
    from airflow.utils.session import create_session, provide_session
    from airflow import settings

    class Own(Timetable): ...
    async def late(): ...
    @provide_session
    def with_session(session=None): ...
    def opens_session():
        with create_session(): ...
    def makes_session(): settings.Session()
    def finds_pools():
        from airflow.models import Pool
        Pool.get_pools()
    def triggers():
        from airflow.api.common.trigger_dag import trigger_dag
        trigger_dag("x")
    def harmless(client):
        import requests
        requests.Session(), client.create_session, client.trigger_dag(), "text".find("t")

    def one(name, make=lambda: None, **arguments):
        with DAG(name, **arguments):
            make()

    alert = DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, 3600, AsyncCallback(late))
    one("deadline", deadline=alert)
    one("partitions", schedule=CronPartitionTimetable("@daily", timezone="UTC"))
    restricted = Asset("a", access_control=AssetAccessControl(producer_teams=["x"]))
    one("teams", lambda: Empty(task_id="t", outlets=[restricted]))
    one("access_control", access_control={"ops": {"can_read"}})
    one("KubernetesExecutor", lambda: Empty(task_id="t", executor="KubernetesExecutor"))
    one("reuse_process", lambda: Empty(task_id="t", executor_config={"turbofan": {"reuse": 1}}))
    one("registered", schedule=Own())
    one("disable_bundle_versioning", disable_bundle_versioning=True)
    inner = task_group(group_id="inner")(lambda y: Empty(task_id="t"))
    one("nested", lambda: task_group(group_id="g")(lambda x: inner.expand(y=[1])).expand(x=[1]))
    one("provide_session", task(with_session))
    one("create_session", task(opens_session))
    one("settings.Session", task(makes_session))
    one("Pool.get_pools", task(finds_pools))
    one("trigger_dag", task(triggers))
    one("fine", lambda: task(harmless, executor="LocalExecutor")(1))
"""


def test_each_unsupported_feature_is_refused_by_name_and_stops_only_its_dag(parser):
    parsed = parser.parse(REFUSED, version="abc123")
    assert [dag.dag_id for dag in parsed.dags] == ["fine"], parsed.problems
    assert len(parsed.problems) == 14
    for problem in parsed.problems:
        assert problem.dag_id in problem.message.removeprefix(f"DAG {problem.dag_id!r}")
        assert problem.line


def test_calling_a_dag_function_twice_makes_one_dag(parser):
    assert list(parser.dags("\n@dag\ndef d(): Empty(task_id='t')\nd()\nagain = d()")) == ["d"]


SMALL = f"{HEADER}\nwith DAG('d', description='café'):\n    Empty(task_id='t')\n"


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + SMALL.encode(),
        SMALL.replace("\n", "\r\n").encode(),
        SMALL.replace("\n", "\r").encode(),
        f"# coding: latin-1\n{SMALL}".encode("latin-1"),
    ],
    ids=["byte-order mark", "CRLF", "CR", "declared encoding"],
)
def test_a_file_gives_the_same_dag_and_source_however_it_was_saved(parser, content):
    (parser.folder / "dag.py").write_bytes(content)
    parsed = parser.parse_file("dag.py")
    assert parsed.dags[0].description == "café"
    assert SMALL.rstrip() in parsed.code


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding_says_how_to_save_it(parser, encoding):
    (parser.folder / "dag.py").write_text(SMALL, encoding=encoding)
    (problem,) = parser.parse_file("dag.py").problems
    assert "Save it as UTF-8" in problem.message


def test_an_edit_of_the_same_size_and_time_is_seen(parser):
    for name in ("one", "two"):
        os.utime(parser.write("names.py", f"NAME = {name!r}"), (0, 0))
        assert list(parser.dags("\nimport names\nd = DAG(names.NAME)")) == [name]
    assert not list(parser.folder.rglob("*.pyc"))


def test_a_zip_brings_its_helpers_and_one_broken_member_harms_no_other(parser):
    with zipfile.ZipFile(parser.folder / "team.zip", "w") as archive:
        archive.writestr("broken.py", f"{HEADER}\nraise KeyError('k')")
        archive.writestr("good.py", f"{HEADER}\nfrom pkg import NAME\nd = DAG(NAME)")
        archive.writestr("pkg/__init__.py", "NAME = 'zipped'")
        archive.writestr("script.py", "raise SystemExit")
    parsed = parser.parse_file("team.zip")
    assert [dag.dag_id for dag in parsed.dags] == ["zipped"]
    assert [(p.file, p.line) for p in parsed.problems] == [
        (f"{parser.folder}/team.zip/broken.py", 2)
    ]


def test_a_damaged_zip_says_so(parser):
    parser.write("team.zip", "PK half a download")
    (problem,) = parser.parse_file("team.zip").problems
    assert "not a zip file" in problem.message
