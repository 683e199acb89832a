"""The UI in a real browser, behind TLS, on PostgreSQL with a Celery worker and a git bundle."""

import asyncio
import re
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support import replay
from tests.support.cluster import Cluster
from tests.support.git_remote import TOKEN, USER, GitRemote
from tests.support.product import PASSWORD
from tests.support.servers import Redis
from tests.support.waiting import free_port, require_program, wait_for
from tests.support.web import chromium, tab

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

DAG = """
    import time
    from pathlib import Path
    from airflow.sdk import DAG, task

    with DAG("pinned"):
        @task
        def talk(dag_run):
            print("this is the EDITION edition")
            while not Path(dag_run.conf["wait_for"]).exists():
                time.sleep(0.05)
            print("released")
        talk()
"""


@contextmanager
def tls_in_front_of(port, folder):
    """A proxy that only ends TLS, and so tells the server nothing about it. Yields its URL."""
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run([require_program("openssl"), *options.split()], cwd=folder, check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert", folder / "key")

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(from_browser, to_browser):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(from_browser, to_server), pump(from_server, to_browser))

    async def serve():
        listener = await asyncio.start_server(relay, "127.0.0.1", own_port, ssl=context)
        is_listening.set()
        await asyncio.to_thread(is_over.wait)
        listener.close()

    own_port, is_listening, is_over = free_port(), threading.Event(), threading.Event()
    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
    try:
        assert is_listening.wait(60)
        yield f"https://127.0.0.1:{own_port}"
    finally:
        is_over.set()


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("cluster")
    with GitRemote(folder / "remote") as remote, Redis() as broker:
        remote.commit({"dag.py": DAG.replace("EDITION", "first")})
        url = remote.url.replace("://", f"://{USER}:{TOKEN}@")
        env = remote.bundle_settings(repo_url=url, refresh_interval=3)
        with Cluster(folder, postgres.new_database(), broker.url, env) as cluster:
            server = cluster.admin.serve(port=cluster.ports[0], dags=False)
            worker = cluster.work("--queues", "default,gpu")
            replay.wait_for_dags(server.api, ["pinned"])
            with (
                tls_in_front_of(cluster.ports[0], folder) as url,
                chromium() as browser,
                tab(browser, SimpleNamespace(url=url), ignore_https_errors=True) as page,
            ):
                page.goto("/dags")
                page.get_by_label("User name").fill("admin")
                page.get_by_label("Password").fill(PASSWORD)
                page.get_by_role("button", name="Sign in").click()
                page.wait_for_url("**/dags")
                yield SimpleNamespace(
                    page=page, api=server.api, remote=remote, worker=worker, folder=folder
                )


def test_behind_tls_the_cookie_is_secure_and_hidden_from_scripts(site):
    (cookie,) = site.page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")


def test_a_remote_task_shows_on_the_workers_page_and_its_log_and_start_up_are_live(site):
    page, release = site.page, site.folder / "release"
    page.goto("/workers")
    row = page.get_by_role("row").filter(has_text="turbofan worker")
    expect(row).to_contain_text(f"pid {site.worker.pid}")
    expect(row.locator(".tag")).to_have_text(["default", "gpu"])
    expect(row.locator(".number").first).to_have_text("0")
    replay.trigger(site.api, "pinned", dag_run_id="live", conf={"wait_for": str(release)})
    expect(row.locator(".number").first).to_have_text("1")

    page.goto("/dags/pinned/runs/live/tasks/talk")
    expect(page.get_by_role("log")).to_contain_text("edition")
    expect(page.get_by_label("Start-up")).to_contain_text(re.compile(r"\d ?m?s.*Cold start", re.S))
    expect(page.get_by_role("log")).not_to_contain_text("released")
    release.touch()
    expect(page.get_by_role("log")).to_contain_text("released")


def test_a_clear_keeps_the_runs_commit_unless_the_newest_is_asked_for(site):
    page, conf = site.page, {"wait_for": str(site.folder)}
    replay.outcome(site.api, replay.trigger(site.api, "pinned", dag_run_id="again", conf=conf))
    commit = site.remote.commit({"dag.py": DAG.replace("EDITION", "second")})
    wait_for(lambda: replay.call(site.api, "GET", "/dags/pinned")["bundle_version"] == commit, 120)

    for number, edition in (2, "first"), (3, "second"):
        page.goto("/dags/pinned/runs/again/tasks/talk")
        page.get_by_role("link", name="Clear").or_(page.get_by_role("button", name="Clear")).click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_label("Use the newest commit").set_checked(edition == "second")
        dialog.get_by_role("button", name="Clear").click()
        expect(page.get_by_label("Tries").get_by_role("link")).to_have_count(number)
        expect(page.get_by_role("log")).to_contain_text(f"this is the {edition} edition")
        expect(page.get_by_role("log")).to_contain_text("released")
