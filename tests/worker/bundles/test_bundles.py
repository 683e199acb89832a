"""Checkouts, with Airflow's git bundle in a real zygote and a real repository."""

import asyncio
import json
from dataclasses import replace

import pytest

from tests.support.git_remote import TOKEN, USER, GitRemote
from turbofan.core.spec import DagSource
from turbofan.errors import Invalid, Unavailable
from turbofan.settings import AirflowConfig, Settings
from turbofan.worker.bundles.bundles import Bundles, configured
from turbofan.worker.process.zygote import Zygote

LIST = "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"
LOCAL = "airflow.dag_processing.bundles.local.LocalDagBundle"


@pytest.fixture(scope="module")
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def zygote(runner, shared_product):
    zygote = Zygote(Settings.load(shared_product.env))
    yield zygote
    runner.run(zygote.close())


@pytest.fixture
def remote(tmp_path):
    with GitRemote(tmp_path / "remote") as remote:
        yield remote


@pytest.fixture
def new_bundles(product, remote, zygote):
    """Each call gives the bundles of another worker on the same machine."""

    def make(env=None, **kwargs):
        url = remote.url.replace("://", f"://{USER}:{TOKEN}@")
        environ = product.env | remote.bundle_settings(repo_url=url, **kwargs) | (env or {})
        return Bundles(Settings.load(environ), zygote, None)

    return make


def at(commit):
    return DagSource("repo", "dag.py", commit)


def without_suspending(coroutine):
    with pytest.raises(StopIteration) as stop:
        coroutine.send(None)
    return stop.value.value


def test_a_commit_is_checked_out_once_however_many_ask(runner, remote, new_bundles):
    old = remote.commit({"dags/dag.py": "old"})
    remote.commit({"dags/dag.py": "new"})
    workers = [new_bundles(subdir="dags") for _ in range(3)]

    async def all_at_once():
        return await asyncio.gather(*(each.prepare(at(old)) for each in workers * 10))

    (folder,) = set(runner.run(all_at_once()))
    assert (folder / "dag.py").read_text() == "old"
    assert remote.fetches == 2  # Airflow's bundle clones and then fetches.
    assert without_suspending(new_bundles(subdir="dags").prepare(at(old))) == folder


def test_checkouts_outlast_an_outage_whose_error_has_no_credentials(runner, remote, new_bundles):
    first = remote.commit({"dag.py": "first"})
    bundles = new_bundles()
    checkout = runner.run(bundles.refresh("repo"))
    assert checkout.version == first

    second = remote.commit({"dag.py": "second"})
    remote.is_down = True
    with pytest.raises(Unavailable, match=r"Bundle 'repo' could not be fetched.*503") as raised:
        runner.run(bundles.refresh("repo"))
    assert TOKEN not in str(raised.value) and USER not in str(raised.value)
    assert (without_suspending(new_bundles().prepare(at(first))) / "dag.py").read_text() == "first"

    remote.is_down = False
    assert runner.run(bundles.refresh("repo")).version == second
    assert (checkout.folder / "dag.py").read_text() == "first"


def test_a_failed_fetch_keeps_the_clone_and_a_damaged_clone_is_replaced(
    runner, remote, new_bundles, product
):
    remote.commit({"dag.py": "first"})
    bundles = new_bundles()
    runner.run(bundles.refresh("repo"))
    (clone,) = product.home.rglob("bare")
    (mark := clone / "mark").touch()

    second = remote.commit({"dag.py": "second"})
    remote.is_down = True
    with pytest.raises(Unavailable, match="503"):
        runner.run(bundles.refresh("repo"))
    remote.is_down = False
    (clone / "refs/heads/main.lock").touch()
    assert runner.run(bundles.refresh("repo")).version == second
    assert mark.exists()

    (clone / "refs/heads/main").write_text(f"{'1' * 40}\n")
    assert runner.run(bundles.refresh("repo")).version == second
    assert not mark.exists()


def test_a_checkout_is_removed_only_when_nobody_uses_it(runner, remote, new_bundles):
    eager = {
        "AIRFLOW__DAG_PROCESSOR__STALE_BUNDLE_CLEANUP_MIN_VERSIONS": "0",
        "AIRFLOW__DAG_PROCESSOR__STALE_BUNDLE_CLEANUP_AGE_THRESHOLD": "0",
    }
    old = remote.commit({"dag.py": "old"})
    remote.commit({"dag.py": "new"})
    user, sweeper = new_bundles(), new_bundles(eager)
    newest = runner.run(user.refresh("repo")).folder
    with user.in_use(at(old)):
        folder = runner.run(user.prepare(at(old)))
        sweeper.remove_unused()
        assert folder.exists()
    user.remove_unused()
    assert folder.exists(), "it was used a moment ago"
    sweeper.remove_unused()
    assert not folder.exists() and newest.exists()

    # What a killed checkout leaves must not pass for a whole one.
    folder.mkdir()
    assert (runner.run(user.prepare(at(old))) / "dag.py").read_text() == "old"


def test_a_remote_that_hangs_is_given_up(runner, remote, new_bundles):
    remote.commit({"dag.py": ""})
    remote.delay_s = 30
    with pytest.raises(Unavailable, match="did not answer within 1 s"):
        runner.run(new_bundles({"TURBOFAN_BUNDLE_TIMEOUT_S": "1"}).refresh("repo"))


def test_a_missing_subdir_or_bundle_is_named(runner, remote, new_bundles):
    remote.commit({"dag.py": ""})
    with pytest.raises(Unavailable, match=r"has no folder .*/dagz; check its kwargs"):
        runner.run(new_bundles(subdir="dagz").refresh("repo"))
    with pytest.raises(Unavailable, match="Bundle 'other' is not in this machine's"):
        runner.run(new_bundles().prepare(DagSource("other", "dag.py", "abc")))


def with_airflow_settings(product, **environ):
    return replace(Settings.load(product.env), airflow=AirflowConfig(product.env | environ))


def test_local_bundles_come_from_the_settings_alone(product):
    (default,) = configured(with_airflow_settings(product))
    assert (default.name, default.local_path) == ("dags-folder", product.folder / "airflow/dags")

    entry = {"name": "a", "classpath": LOCAL, "kwargs": {"path": "/srv/a", "refresh_interval": 7}}
    (listed,) = configured(with_airflow_settings(product, **{LIST: json.dumps([entry])}))
    assert (str(listed.local_path), listed.refresh_interval_s) == ("/srv/a", 7)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"name": "a"}, "must be a JSON list"),
        ([{"name": "a"}], "missing required field `classpath`"),
        ([{"name": "a", "classpath": LOCAL}] * 2, "two bundles named 'a'"),
        ([{"name": "../a", "classpath": LOCAL}], "cannot name a folder"),
        ([{"name": "a", "classpath": LOCAL, "team_name": "t"}], "Teams are not supported"),
        ([{"name": "a", "classpath": LOCAL, "kwargs": {"refresh_interval": "x"}}], "seconds"),
    ],
)
def test_a_wrong_bundle_list_is_refused_with_the_cause(product, entries, cause):
    with pytest.raises(Invalid, match=cause):
        configured(with_airflow_settings(product, **{LIST: json.dumps(entries)}))
