"""Turbofan and stock Airflow behind the same few methods. Every store syncs its commits."""

from contextlib import contextmanager

from tests.support.product import Product
from tests.support.servers import Postgres
from tests.support.stock_airflow import TUNED, StockAirflow
from tests.support.waiting import wait_for


class Turbofan:
    learns_imports = True
    """So a real workload runs once before it is measured, as a daily DAG has run before."""
    seconds_to_notice_files, seconds_to_read_a_file = 2, 0.035

    def __init__(self, product):
        self._product = product
        self.folder, self.dags = product.folder, product.dags
        product.cli("db", "migrate").check_returncode()

    def start(self):
        server = self._product.serve()
        self.api, self.pids = server.api, [server.process.pid]
        wait_for(self._is_healthy)

    def run_from_shell(self, dag_id, conf):
        return self._product.cli("run", self.dags / f"{dag_id}.py", "--conf", conf)

    def _is_healthy(self):
        health = self.api.get("/api/v2/monitor/health").json()
        return all(health[part]["status"] == "healthy" for part in ("scheduler", "triggerer"))


class Airflow:
    learns_imports = False
    seconds_to_notice_files, seconds_to_read_a_file = 6, 0.11

    def __init__(self, stock):
        self._stock = stock
        self.folder, self.dags = stock.folder, stock.dags
        stock.migrate()

    def start(self):
        self._stock.start()
        self.api = self._stock.api
        self.pids = [process.pid for process in self._stock.processes.values()]

    def run_from_shell(self, dag_id, conf):
        file = str(self.dags / f"{dag_id}.py")
        return self._stock.cli("dags", "test", dag_id, "--dagfile-path", file, "--conf", conf)


@contextmanager
def turbofan_on_sqlite(folder, env):
    with Product(folder) as product:
        product.env |= env
        yield Turbofan(product)


@contextmanager
def turbofan_on_postgres(folder, env):
    with Postgres(durable=True) as postgres:
        store = {"TURBOFAN_DATABASE_URL": postgres.new_database()}
        with turbofan_on_sqlite(folder, env | store) as turbofan:
            yield turbofan


@contextmanager
def airflow(folder, env):
    with Postgres(durable=True) as postgres:
        # This only shortens the wait for new files, none of which is read during a measurement.
        env = TUNED | env | {"AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "4"}
        stock = StockAirflow(folder, postgres.new_database(), env)
        try:
            yield Airflow(stock)
        finally:
            stock.stop()


ENGINES = {"sqlite": turbofan_on_sqlite, "postgres": turbofan_on_postgres, "airflow": airflow}
