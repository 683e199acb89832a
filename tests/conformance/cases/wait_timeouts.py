"""A sensor that times out is not retried; a deferral that times out is."""

from datetime import timedelta

from airflow.providers.standard.sensors.python import PythonSensor
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, BaseOperator


class WaitsTooLong(BaseOperator):
    def execute(self, context):
        trigger = TimeDeltaTrigger(timedelta(hours=1))
        self.defer(trigger=trigger, method_name="resume", timeout=timedelta(seconds=1))

    def resume(self, context, event=None):
        return "resumed"


retried = {"retries": 1, "retry_delay": timedelta(0)}

with DAG("wait_timeouts", schedule=None, default_args=retried):
    for mode in ("poke", "reschedule"):
        never = {"python_callable": lambda: False, "mode": mode, "poke_interval": 5, "timeout": 1}
        PythonSensor(task_id=mode, **never)
        PythonSensor(task_id=f"{mode}_soft", soft_fail=True, **never)
    WaitsTooLong(task_id="deferral")
