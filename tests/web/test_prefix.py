"""The UI and the API under the path of `[api] base_url`."""

import html
import re
from pathlib import Path

import pytest

from tests.support.core import task
from tests.support.product import PASSWORD
from turbofan import web
from turbofan.protocol.commands import TriggerRun
from turbofan.settings import Settings

PREFIX = "/Data/flows"


@pytest.fixture
def store_settings(tmp_path):
    homes = {"TURBOFAN_HOME": str(tmp_path / "home"), "AIRFLOW_HOME": str(tmp_path / "airflow")}
    return Settings.load(homes | {"AIRFLOW__API__BASE_URL": f"http://testserver{PREFIX}/"})


def test_every_address_that_a_browser_gets_is_under_the_prefix_and_answers(stepped):
    stepped.serve(task("t"))
    stepped.call(TriggerRun("dag", "r"))
    stepped.work(1)
    queue, seen = [PREFIX], set()
    while queue:
        if (url := queue.pop()).partition("?")[0] in seen or "/download" in url:
            continue
        seen.add(url.partition("?")[0])
        page = stepped.admin.get(url)
        given = re.findall(r' (href|src|action|data-[a-z]+)="(/[^"]*)"', page)
        assert [address for _, address in given if not address.startswith(f"{PREFIX}/")] == [], url
        queue += (html.unescape(address) for name, address in given if name in ("href", "src"))
    assert {f"{PREFIX}/static/app.js", f"{PREFIX}/dags/dag/runs/r/tasks/t"} < seen
    assert stepped.admin.submit(f"{PREFIX}/pools/new", name="p", slots="1") == f"{PREFIX}/pools"


def test_no_template_spells_out_an_address():
    """The walk above cannot reach what only rare states show."""
    for template in Path(web.__file__).with_name("templates").rglob("*.html"):
        assert not re.findall(r'(?:href=|src=|action=|button\(|tool\()"/', template.read_text()), (
            template
        )


@pytest.mark.parametrize("passed_on", [PREFIX, ""], ids=["whole", "taken off by a proxy"])
def test_signing_in_leads_back_under_the_prefix_and_the_api_answers_there(stepped, passed_on):
    client = stepped.admin.client
    client.cookies.clear()
    login = client.get(f"{passed_on}/pools").headers["Location"]
    assert login == f"{PREFIX}/login?next=%2FData%2Fflows%2Fpools"
    credentials = {"username": "admin", "password": PASSWORD}
    reply = client.post(f"{passed_on}/login", data=credentials | {"next": f"{PREFIX}/pools"})
    assert reply.headers["Location"] == f"{PREFIX}/pools"
    assert f"Path={PREFIX};" in reply.headers["Set-Cookie"]
    assert client.post(f"{passed_on}/auth/token", json=credentials).is_success
