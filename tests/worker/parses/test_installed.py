"""A package that is installed under a running worker takes effect as in a new interpreter."""

import sysconfig

from tests.support.worker import Bench, Run

PACKAGE = """
from airflow.sdk import BaseHook
from airflow.sdk.plugins_manager import AirflowPlugin

def greeting():
    return "hello"

class Plugin(AirflowPlugin):
    name, macros = "acme", [greeting]

class Hook(BaseHook):
    conn_type = conn_name_attr = hook_name = "acme"
    def __init__(self, acme): ...

def info():
    types = [{"connection-type": "acme", "hook-class-name": "acme.Hook"}]
    return {"package-name": "acme", "name": "Acme", "description": "", "connection-types": types}
"""
ENTRY_POINTS = """
[airflow.plugins]
acme = acme:Plugin
[apache_airflow_provider]
provider_info = acme:info
"""
DAG = """
with DAG("d"):
    @task
    def t(macros=None):
        from airflow.sdk import Connection
        if hasattr(macros, "acme"):
            hook = Connection(conn_id="c", conn_type="acme").get_hook()
            return [macros.acme.greeting(), type(hook).__module__]
    t()
"""


def test_the_plugin_and_provider_of_an_editable_install_need_no_restart(tmp_path):
    user_base = {"userbase": str(tmp_path / "user")}
    packages = tmp_path / sysconfig.get_path("purelib", "posix_user", user_base)
    packages.mkdir(parents=True)
    env = {"PYTHONUSERBASE": user_base["userbase"], "PYTHONPATH": str(packages)}
    with Bench(tmp_path, env) as bench:
        run = bench.dag(DAG)
        assert bench.do(run).value is None

        for path, text in {
            tmp_path / "project" / "acme.py": PACKAGE,
            packages / "acme.pth": str(tmp_path / "project"),
            packages / "acme-1.dist-info" / "METADATA": "Name: acme\nVersion: 1\n",
            packages / "acme-1.dist-info" / "entry_points.txt": ENTRY_POINTS,
        }.items():
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)

        assert bench.do(run).value == bench.do(Run(run.source)).value == ["hello", "acme"]
