"""Walks every page of a store with markup wherever users' text can go, on both databases."""

import html
import re
from urllib.parse import urlsplit

import pytest
from fastapi.testclient import TestClient

from tests.support.product import Product
from tests.support.waiting import wait_for
from tests.support.web import Visitor, serve_dags
from turbofan.protocol.commands import AwaitRun
from turbofan.service.app import create_app

DAGS = r"""
import logging
from datetime import datetime
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Asset, Param, TaskGroup, get_current_context, task

def mark(place):
    return f"'\"><x-{place}>"

asset = Asset(name=mark("asset"), uri="s3://bucket/key", group=mark("assetgroup"))

with DAG(
    "marked",
    dag_display_name=mark("name"),
    description=mark("description"),
    doc_md=f"**bold** {mark('doc')} [link](javascript:alert(1)) ![](//host/x)\n\n|a|\n|-:|\n|b|",
    tags=[mark("tag")],
    default_args={"owner": mark("owner")},
    params={"p": Param(mark("param"), title=mark("title"), description=mark("hint"))},
    is_paused_upon_creation=False,
):  # <x-code>
    @task(task_display_name=mark("task"), doc_md=mark("taskdoc"), outlets=[asset])
    def speak(ti=None, outlet_events=None):
        logging.getLogger("dag").warning(mark("log"))
        ti.xcom_push(mark("key"), {"nested": mark("xcom")})
        outlet_events[asset].extra = {"extra": mark("extra")}

    @task(map_index_template="{{ label }}")
    def each(n):
        get_current_context()["label"] = mark("label")

    @task
    def items(value):
        raise ValueError(mark("error"))

    with TaskGroup("group", group_display_name=mark("group"), tooltip=mark("tooltip")):
        speak() >> each.expand(n=[1])
    items.stream(value=[mark("input")] * 2, shards=2)
    BashOperator(task_id="render", bash_command="true", env={"A": mark("rendered")})

with DAG("listener", schedule=[asset]):
    task(lambda: 1, task_id="hear")()

start = datetime(2020, 1, 1)
with DAG("waiter", schedule="@yearly", start_date=start, is_paused_upon_creation=False):
    task(lambda: 1, task_id="wait", pool="absent")()
"""

BACKFILL = {"from_date": "2021-01-01", "to_date": "2022-01-01", "max_active_runs": "1"}
PLACES = """asset assetgroup name description doc tag owner param title hint task taskdoc log key
xcom extra label error group tooltip input rendered import run conf note pool pooltext variable
value host search"""


def mark(place):
    return f"'\"><x-{place}>"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def site(request, tmp_path_factory):
    with Product(tmp_path_factory.mktemp("markup")) as product:
        if request.param == "postgresql":
            url = request.getfixturevalue("postgres").new_database()
            product.env["TURBOFAN_DATABASE_URL"] = url
        product.env["AIRFLOW__SCHEDULER__ALLOWED_RUN_ID_PATTERN"] = ".*"
        product.write("broken.py", f"# airflow dag\nraise ValueError({mark('import')!r})")
        server = serve_dags(product, DAGS, "marked", "waiter")
        admin = Visitor.of(server)
        run_id = f"a/b?%2F{mark('run')}"
        conf = '{"c": "<x-conf>"}'
        fields = {"run_id": run_id, "conf": conf, "note": mark("note"), "param.p": "text"}
        admin.submit("/dags/marked/trigger", **fields)
        admin.submit("/dags/waiter/backfills/new", **BACKFILL)
        admin.submit("/pools/new", name=mark("pool"), slots="1", description=mark("pooltext"))
        admin.submit("/variables/new", key=mark("variable"), value=f"</textarea>{mark('value')}")
        admin.submit("/connections/new", conn_id="c", conn_type="http", host=mark("host"))
        product.call(AwaitRun("marked", run_id))
        wait_for(lambda: "x-import" in admin.get("/import_errors"))
        yield product, server, admin


def walk(visitor):
    """Every page that a link leads to, once for each path and set of query names."""
    pages, seen = {}, set()
    queue = ["/dags", f"/dag_runs?q={mark('search')}&state=<x-state>"]
    while queue:
        url = queue.pop()
        kind = (urlsplit(url).path, *sorted(re.findall(r"[?&](\w+)=", url)))
        if kind in seen or url.startswith("/static") or "/download" in url:
            continue
        seen.add(kind)
        pages[url] = visitor.get(url)
        queue += map(html.unescape, re.findall(r'href="(/\w[^"]*)"', pages[url]))
    return pages


def test_markup_stays_text_on_every_page(site):
    _, _, admin = site
    pages = walk(admin)
    for url, page in pages.items():
        assert not re.findall(r'<x-|="javascript:|style="|src="//|<script>', page), url
    everything = "".join(pages.values())
    assert [place for place in PLACES.split() if f"&lt;x-{place}&gt;" not in everything] == []
    (shards,) = (
        page for url, page in pages.items() if url.endswith("/tasks/items") and "/runs/" in url
    )
    assert "of 2 items" in shards
    assert "<strong>bold</strong>" in pages["/dags/marked/docs"]


def test_the_stored_state_is_shown_when_no_scheduler_answers(site):
    product, server, _ = site
    server.stop()
    admin = Visitor(TestClient(create_app(product.database), follow_redirects=False))
    run = re.search(r'href="(/dags/waiter/runs/[^"/]+)"', admin.get("/dags/waiter/runs"))[1]
    shown = {
        "/dags": "waiter",
        "/dags/waiter": "in backfills",
        run: 'data-key="wait"',
        f"{run}/tasks/wait": "absent",
        "/task_instances": "render",
        "/task_instances?state=failed": "/tasks/items",
        "/pool_usage": "128 slots",
        "/workers": "Only a running scheduler",
    }
    for path, text in shown.items():
        page = admin.get(path)
        assert text in page and "No scheduler answers" in page, path
