import sqlalchemy as sa

from tests.support.service import Service
from tests.support.waiting import wait_for
from turbofan.store.tables.access import audit_log
from turbofan.store.tables.dags import dag_versions

DAG = """
    with DAG("kept", schedule=None, params={"hold": "nothing"}):
        @task
        def work(params):
            hold(params["hold"])
        work()
"""


def test_old_runs_logs_versions_and_audit_entries_go_and_unfinished_runs_stay(product):
    def count(table):
        with product.database.read() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(table))

    service = Service(product)
    service.release("nothing")
    server = product.serve()
    service.deploy("kept", DAG)
    service.await_run("kept", service.trigger("kept", run_id="old"))
    service.write("kept", DAG.replace("work", "renamed"))
    wait_for(lambda: count(dag_versions) == 2)
    server.api.patch("/api/v2/dags/kept", json={"is_paused": True}).raise_for_status()
    service.trigger("kept", run_id="waiting")
    assert count(audit_log) and list(product.home.rglob("*.log"))
    assert len(service.runs("kept")) == 2
    server.stop()

    server = product.serve(env={"TURBOFAN_RETENTION_DAYS": "0.00001"})
    wait_for(lambda: count(dag_versions) == 1 and not count(audit_log))
    assert [run.run_id for run in service.runs("kept")] == ["waiting"]
    wait_for(lambda: not list(product.home.glob("logs/*/*")))
    wait_for(lambda: "Retention deleted 1 runs" in server.output.read_text())
