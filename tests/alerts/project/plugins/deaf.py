from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin


class Deaf:
    @hookimpl
    def on_task_instance_failed(self, task_instance):
        if task_instance.task_id == "raises":
            raise OSError("the collector is down")

    @hookimpl
    def on_dag_run_failed(self, dag_run):
        if dag_run.dag_id == "unheard":
            raise OSError(f"{len(dag_run.get_dag().tasks)} tasks by {dag_run.triggered_by.value}")


class Plugin(AirflowPlugin):
    name = "deaf"
    listeners = (Deaf(),)
