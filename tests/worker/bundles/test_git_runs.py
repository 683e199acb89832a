"""One story on a served git bundle: a run starts, a commit lands, and the run goes on."""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.support import replay
from tests.support.commands import Commands
from tests.support.git_remote import TOKEN, USER, GitRemote
from tests.support.waiting import wait_for
from turbofan.store.tables.dags import bundles

SLOW_S = 3
DAG = """
    import time
    from datetime import timedelta
    from pathlib import Path

    from airflow.sdk import DAG, task
    from edition import EDITION

    with DAG("pinned"):
        @task
        def first(dag_run):
            while dag_run.conf and not Path(dag_run.conf["wait_for"]).exists():
                time.sleep(0.05)
            return EDITION

        @task
        def second():
            return EDITION

        @task(retries=1, retry_delay=timedelta(0))
        def retried(ti):
            assert ti.try_number == 2
            return EDITION

        first() >> second() >> retried()
"""


def startup_line(product, run_id, task_id):
    log = product.database.settings.home.log_file("pinned", run_id, task_id, -1, 1)
    return json.loads(log.read_text().partition("\n")[0])


def bundle_row(product):
    with product.database.read() as connection:
        return connection.execute(bundles.select()).first()


@pytest.fixture(scope="module")
def story(shared_product):
    product = shared_product
    with GitRemote(product.folder / "remote") as remote:
        old = remote.commit({"dag.py": DAG, "edition.py": "EDITION = 'old'"})
        connection = {"conn_type": "git", "host": remote.url, "login": USER, "password": TOKEN}
        Commands(product)("connections", "add", "origin", "--conn-json", json.dumps(connection))
        product.env |= remote.bundle_settings(git_conn_id="origin", refresh_interval=2)
        server = product.serve(dags=False)
        api, go = server.api, product.folder / "go"
        replay.wait_for_dags(api, ["pinned"])
        held = replay.trigger(api, "pinned", dag_run_id="held", conf={"wait_for": str(go)})
        wait_for(lambda: replay.call(api, "GET", f"{held}/taskInstances/first")["start_date"])

        new = remote.commit({"edition.py": "EDITION = 'new'"})
        wait_for(lambda: replay.call(api, "GET", "/dags/pinned")["bundle_version"] == new)
        later = replay.outcome(api, replay.trigger(api, "pinned", dag_run_id="later"))

        # As on a worker that joins mid-run, and has yet to fetch the run's commit.
        (checkout,) = product.home.glob(f"bundles/*/repo/versions/{old}")
        shutil.rmtree(checkout)
        remote.delay_s = SLOW_S
        go.touch()
        held = replay.outcome(api, held)

        remote.delay_s, remote.is_down = 0, True
        error = wait_for(lambda: bundle_row(product).error)
        in_outage = replay.outcome(api, replay.trigger(api, "pinned", dag_run_id="outage"))
        server.stop()
    return SimpleNamespace(**locals())


def editions(outcome):
    return [task.get("return_value") for task in outcome["tasks"]]


def test_a_run_keeps_its_commit_through_retries_while_new_runs_take_the_new_one(story):
    assert editions(story.held) == ["old"] * 3
    assert editions(story.later) == ["new"] * 3
    assert startup_line(story.product, "held", "second")["bundle_version"] == story.old


def test_a_slow_fetch_lands_in_the_bundles_time_alone_and_is_paid_once(story):
    paid = startup_line(story.product, "held", "second")
    assert paid["bundle_prepare_ms"] >= SLOW_S * 1000
    assert all(paid[other] < SLOW_S * 1000 for other in ("dag_file_parse_ms", "queued_ms"))
    assert startup_line(story.product, "held", "retried")["bundle_prepare_ms"] < SLOW_S * 100


def test_runs_go_on_while_the_remote_is_down_and_no_credentials_are_shown(story):
    assert editions(story.in_outage) == ["new"] * 3
    assert "503" in story.error
    assert TOKEN not in story.error + story.server.output.read_text()


def test_the_startup_report_draws_the_fetch_and_blames_the_platform(story):
    commands = Commands(story.product)
    lines = commands("tasks", "startup", "pinned", "held").splitlines()
    assert lines[1].startswith("second") and "=" * 20 in lines[1]
    assert lines[-1].startswith("Mostly the platform's time") and "fetching the bundle" in lines[-1]

    report = commands.json("tasks", "startup", "pinned", "held")
    assert len(report["tries"]) == 4
    bundle = report["phases"]["bundle"]
    assert bundle["median_ms"] < SLOW_S * 1000 <= bundle["p95_ms"]
    assert len(commands.json("tasks", "startup", "pinned")["tries"]) == 12
    assert "no run 'other'" in commands.refusal("tasks", "startup", "pinned", "other")
