from airflow.plugins_manager import AirflowPlugin
from airflow.sdk import BaseOperatorLink


class Runbook(BaseOperatorLink):
    name = "Runbook"

    def get_link(self, operator, *, ti_key):
        return f"https://wiki.test/{ti_key.task_id}"


class Console(AirflowPlugin):
    name = "console"
    global_operator_extra_links = [Runbook()]
