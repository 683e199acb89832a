import json

import psutil
import pytest

from tests.alerts.conftest import PROJECT
from tests.support.service import Service, is_alive
from tests.support.waiting import wait_for


def test_events_start_the_dag_and_the_watcher_comes_back_after_faults(site):
    def send(name):
        (site.product.folder / f"{name}.message").touch()

    def watcher():
        (asset,) = site.get("/api/v2/assets", name_pattern="orders")["assets"]
        return asset["watchers"][0] | {"page": f"/assets/{asset['id']}"}

    site.service.deploy("watched")
    send("first")
    (extra,) = wait_for(lambda: site.notes("read"), what="a run")
    assert extra == {"from_trigger": True, "payload": {"name": "first", "count": 1}}
    assert (watcher()["name"], watcher()["state"]) == ("spool", "watching")

    send("poison")
    wait_for(lambda: watcher()["state"] == "failing")
    assert "the broker has gone" in site.visitor.get(watcher()["page"])
    (listed,) = site.cli_json("dags", "list-watchers")
    assert listed["error"] == "ConnectionError: the broker has gone"
    assert "Asset watcher 'spool' failed" in site.server.output.read_text()

    wait_for(lambda: len(site.notes("spool")) == 2, what="the restart")
    psutil.Process(site.notes("spool")[-1]).kill()
    send("second")
    wait_for(lambda: len(site.notes("read")) == 2, what="another run")
    assert site.notes("read")[1]["payload"] == {"name": "second", "count": 2}
    assert watcher()["state"] == "watching"


@pytest.mark.slow
def test_one_of_two_servers_runs_the_trigger_and_the_other_takes_over(product):
    product.env["NOTES"] = str(product.folder)
    for name in ("notes.py", "spool.py", "watched.py"):
        product.write(name, (PROJECT / name).read_text())
    service, servers = Service(product), [product.serve(), product.serve()]
    service.deploy("watched")

    def starts_after(message, runs):
        file = product.folder / f"{message}.message"
        file.touch()
        wait_for(lambda: not file.exists() and len(service.runs("watched")) == runs)
        return list(map(json.loads, (product.folder / "spool.notes").read_text().split()))

    (pid,) = starts_after("first", 1)
    owners = {parent.pid for parent in psutil.Process(pid).parents()}
    next(server for server in servers if server.process.pid in owners).process.kill()
    wait_for(lambda: not is_alive(pid))
    assert len(starts_after("second", 2)) == 2
