"""The files in `deploy/`, as far as they can be checked with no container runtime or cluster."""

import re
import subprocess
import sys
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml
from cryptography.fernet import Fernet

from tests.support.product import COMMAND, PASSWORD, Product
from tests.support.servers import Postgres, Redis
from tests.support.service import Service
from tests.support.waiting import free_port, require_program, wait_for
from turbofan.protocol.commands import GetWorkers

ROOT = Path(__file__).parents[2]
KIT = ROOT / "deploy"
UNITS = sorted(KIT.glob("systemd/*.service"))


def documents(name):
    return list(yaml.safe_load_all((KIT / "kubernetes" / name).read_text()))


def pod_of(name):
    return documents(name)[0]["spec"]["template"]["spec"]


def test_every_setting_in_the_kit_is_a_documented_one():
    text = "".join(file.read_text() for file in KIT.rglob("*") if file.is_file())
    documented = re.findall(r"TURBOFAN_\w+", (ROOT / "docs/settings.md").read_text())
    assert set(re.findall(r"TURBOFAN_\w+", text)) <= set(documented)


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_systemd_accepts_a_unit_in_which_the_grace_holds(unit, tmp_path):
    text = unit.read_text()
    (copy := tmp_path / unit.name).write_text(text.replace("/opt/turbofan/bin/turbofan", COMMAND))
    command = [require_program("systemd-analyze"), "verify", copy]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr
    grace, timeout = (int(re.search(rf"{key}=(\d+)", text)[1]) for key in ("GRACE_S", "StopSec"))
    assert "\nKillMode=mixed\n" in text and timeout >= grace + 30


@pytest.mark.parametrize("name", ["servers.yaml", "workers.yaml"])
def test_a_pod_is_not_killed_before_its_grace_is_over(name):
    pod = pod_of(name)
    env = {entry["name"]: entry.get("value") for entry in pod["containers"][0]["env"]}
    assert pod["terminationGracePeriodSeconds"] >= int(env["TURBOFAN_SHUTDOWN_GRACE_S"]) + 30


@pytest.mark.slow
def test_the_manifests_and_the_compose_file_fit_their_schemas():
    import kubernetes_validate

    for document in (*documents("servers.yaml"), *documents("workers.yaml")):
        kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)
    options = ["--builtin-schema", "vendor.compose-spec", KIT / "compose.yaml"]
    subprocess.run([sys.executable, "-m", "check_jsonschema", *options], check=True)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_pods_commands_scale_from_zero_and_a_worker_that_is_scaled_down_drains(tmp_path):
    ports = [free_port(), free_port()]
    query = documents("scaling.yaml")[0]["spec"]["triggers"][0]["metadata"]["query"]

    def environment(container):
        env = {}
        for entry in container["env"]:
            reference = entry.get("valueFrom", {}).get("secretKeyRef")
            env[entry["name"]] = entry.get("value") or (
                secret[reference["key"]] if reference else "127.0.0.1"
            )
        return env

    def start(name, port):
        (container,) = pod_of(name)["containers"]
        here = {"/srv/dags": site.dags, "0.0.0.0": "127.0.0.1", "8080": port}
        here["http://turbofan:8080"] = f"http://127.0.0.1:{port}"
        env = environment(container) | {"TURBOFAN_HOME": str(tmp_path / f"{name}-{port}")}
        return site.start(*(here.get(arg, arg) for arg in container["args"]), env=env)

    def passes(probe, port):
        path = pod_of("servers.yaml")["containers"][0][probe]["httpGet"]["path"]
        try:
            return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def depth():
        with psycopg.connect(secret["database-url"]) as connection:
            return connection.execute(query).fetchone()[0]

    with Postgres() as postgres, Redis() as broker, Product(tmp_path) as site:
        secret = {
            "database-url": postgres.new_database(),
            "broker-url": broker.url,
            "fernet-key": Fernet.generate_key().decode(),
            "admin-password": PASSWORD,
            "worker-token": "the-token-of-the-workers",
            "base-url": f"http://127.0.0.1:{ports[0]}",
        }
        service = Service(site)
        for port in ports:
            start("servers.yaml", port)
        for port in ports:
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                wait_for(lambda: passes(probe, port), 120, probe)  # noqa: B023
        site.env["TURBOFAN_DATABASE_URL"] = secret["database-url"]
        site.database  # noqa: B018 - opened now, so that the workers do not inherit its URL
        del site.env["TURBOFAN_DATABASE_URL"]
        source = """
            with DAG("scaled", schedule=None):
                @task
                def work(n, ti):
                    with span(ti):
                        hold("work")
                work.expand(n=[1, 2, 3])
        """
        service.deploy("scaled", source)
        assert depth() == 0
        run = service.trigger("scaled")
        wait_for(lambda: depth() == 3, what="the tasks to count with no worker")

        worker = start("workers.yaml", ports[1])
        wait_for(lambda: len(service.spans()) == 3, 120)
        assert depth() == 3
        worker.terminate()
        wait_for(lambda: all(w.draining for w in service.call(GetWorkers()) if w.pid == worker.pid))
        service.release("work")
        assert service.await_run("scaled", run) == "success"
        assert worker.wait(60) == 0 and depth() == 0
