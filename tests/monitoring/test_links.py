import httpx

from tests.support.waiting import wait_for
from tests.support.web import Visitor

TASKS = "dags/good/dagRuns/r/taskInstances"


def links(rest, task, **query):
    """They are stored just after the task's state."""
    return rest.get(f"{TASKS}/{task}/links", **query)["extra_links"]


def test_an_operators_and_a_plugins_links_are_listed(rest):
    expected = {"Job page": "https://jobs.test/7?a=1&b=2", "Runbook": "https://wiki.test/load"}
    wait_for(lambda: links(rest, "load") == expected, what="the links")
    assert "no try 2" in rest.get(f"{TASKS}/load/links", 404, try_number=2)["detail"]


def test_each_mapped_instance_has_its_own_and_a_script_is_no_link(rest):
    wait_for(lambda: links(rest, "each", map_index=1)["Job page"] == "https://jobs.test/8")
    wait_for(lambda: len(rest.column(f"{TASKS}/each/xcomEntries", "key", map_index=0)) == 2)
    assert links(rest, "each", map_index=0)["Job page"] is None


def test_the_tasks_page_shows_them(rest, server):
    wait_for(lambda: all(links(rest, "load").values()), what="the links")
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        page = Visitor(client).get("/dags/good/runs/r/tasks/load")
    assert '<a href="https://jobs.test/7?a=1&amp;b=2" target="_blank"' in page
