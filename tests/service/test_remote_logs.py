"""Task logs on their way through the database into S3, with the provider's own handler."""

import json
import shutil

import pytest
import sqlalchemy as sa

from tests.support.service import Service
from tests.support.waiting import wait_for
from turbofan.protocol.logs import AppendLog
from turbofan.protocol.work import InstanceKey
from turbofan.store.tables.logs import log_chunks
from turbofan.store.tasks import logs

DAG = """
    from airflow.sdk import Variable

    with DAG("logged", schedule=None):
        @task
        def work(n):
            print("naïve", Variable.get("api_secret"))
            hold("work")
            print("done")
        work.expand(n=[1])
"""
PATH = "team/dag_id=logged/run_id=r/task_id=work/map_index=0/attempt=1.log"
ROUTE = "/api/v2/dags/logged/dagRuns/r/taskInstances/work/logs/1?map_index=0"


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_log_outlasts_an_outage_moves_to_s3_and_is_read_from_there(product):
    from tests.support.aws import KEY, SECRET, Aws  # slow to import

    def chunks():
        with product.database.read() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(log_chunks))

    def shown():
        return [line["event"] for line in server.api.get(ROUTE).json().get("content", ())]

    def uploaded():
        return s3.get_object(Bucket="logs", Key=PATH)["Body"].read().decode()

    with Aws() as aws:
        s3 = aws.client("s3")
        s3.create_bucket(Bucket="logs")
        s3.put_object(Bucket="logs", Key=PATH, Body=b"of an earlier run with this id")
        product.env |= aws.env | {
            "AIRFLOW__LOGGING__REMOTE_LOGGING": "True",
            "AIRFLOW__LOGGING__REMOTE_BASE_LOG_FOLDER": "s3://logs/team",
            "AIRFLOW__LOGGING__REMOTE_LOG_CONN_ID": "bucket",
            "AIRFLOW__LOGGING__DELETE_LOCAL_LOGS": "True",
        }
        service, server = Service(product), product.serve()
        conn = {"connection_id": "bucket", "conn_type": "aws", "login": KEY, "password": SECRET}
        conn["extra"] = json.dumps({"endpoint_url": aws.url})
        server.api.post("/api/v2/connections", json=conn).raise_for_status()
        secret = {"key": "api_secret", "value": "hunter2-of-the-api"}
        server.api.post("/api/v2/variables", json=secret).raise_for_status()
        service.deploy("logged", DAG)

        aws.refused_methods = ("PUT",)
        service.trigger("logged", run_id="r")
        wait_for(lambda: "naïve ***" in shown(), what="the log of the running task")
        service.release("work")
        assert service.await_run("logged", "r") == "success"
        wait_for(lambda: "the log did not arrive" in server.output.read_text(), 150)
        assert chunks() and "done" in shown()

        aws.refused_methods = ()
        wait_for(lambda: not chunks(), 150, "the upload")
        whole = shown()
        assert uploaded().count("naïve ***") == whole.count("done") == 1
        assert "hunter2" not in uploaded() and "earlier run" not in str(whole)
        assert not list(product.home.glob("logs/dag_id=*"))

        with product.database.write() as connection:
            key = InstanceKey("logged", "r", "work", 0)
            logs.append(connection, AppendLog.of(key, 1, b'{"event":"late hunter2-of-the-api"}\n'))
        assert shown() == [*whole, "late ***"]
        wait_for(lambda: not chunks(), what="the upload of the late line")
        assert uploaded().count("naïve") == uploaded().count("late ***") == 1

        server.stop()
        shutil.rmtree(product.home / logs.COPIES)
        printed = product.cli("tasks", "logs", "logged", "work", "r", "--map-index", "0")
        assert "naïve ***" in printed.stdout and "late ***" in printed.stdout, printed.stderr
