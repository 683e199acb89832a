"""Tasks that put every secret which they can get wherever it will go."""

import hashlib
import json
from urllib.parse import quote

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Asset, BaseOperator, Param, Variable, task
from echo import Echo

ASSET = Asset("leaky")
TEMPLATES = [
    "{{ conn.db.password }}",
    "{{ var.value.api_token }}",
    "{{ var.json.config.db.password }}",
    "{{ params.pin }}",
    "{{ params.api_key }}",
    "{{ var.value.vault_token }}",
    "{{ conn.vaulted.password }}",
    "{{ conn.db.get_uri() }}",
    "{{ conn.vaulted.get_uri() }}",
    "{{ var.value.config }}",
    "{{ var.value.vault_config }}",
]


def spill(value):
    print("printed", value, repr(value), json.dumps(value), quote(str(value)))


class Waits(BaseOperator):
    template_fields = ("text",)

    def __init__(self, text, **kwargs):
        super().__init__(**kwargs)
        self.text = text

    def execute(self, context):
        self.defer(trigger=Echo(self.text), method_name="resume")

    def resume(self, context, event):
        spill(event)
        return event


with DAG("careless", params={"pin": Param("", format="password"), "api_key": "HUSH-by-default"}):

    @task(outlets=[ASSET])
    def source(values, ti, outlet_events, task_state_store):
        spill(values)
        ti.xcom_push("session_token", values[0][::-1])
        ti.xcom_push("digest", hashlib.sha256(repr(values[:7]).encode()).hexdigest())
        task_state_store.set("note", values[0])
        outlet_events[ASSET].extra = {"note": values[5]}
        Variable.set("harmless", values[6])
        return values

    @task
    def fails(values, cut, ti):
        spill([values, ti.xcom_pull("source", key="session_token")])
        ti.xcom_push("digest", hashlib.sha256(repr(values[:7]).encode()).hexdigest())
        raise ValueError(f"{'.' * 270} {values[0]}")

    @task
    def item(value):
        spill(value)
        if "://" in value:
            raise OSError(f"cannot reach {value}")
        return value

    @task(params={"own": Param("hush-of-the-task".upper(), format="password")})
    def gather(results, params):
        spill(params["own"])
        for result in results:
            spill(result)

    values = source(TEMPLATES)
    # The SDK cuts this field in the middle of a secret.
    fails(values, cut="." * 3955 + "{{ ti.xcom_pull('source')[0] * 9 }}")
    gather(item.stream(value=values, max_failed_items=9))
    values >> Waits(task_id="waits", text="{{ ti.xcom_pull('source')[5] }}")
    TriggerDagRunOperator(task_id="hands_on", trigger_dag_id="next", conf={"given": values})

with DAG("next", schedule=[ASSET]):

    @task
    def reads(dag_run, triggering_asset_events, ti):
        spill([dag_run.conf, [event.extra for event in triggering_asset_events[ASSET]]])
        spill(Variable.get("harmless"))
        return ti.xcom_pull("source", dag_id="careless", run_id="planted")

    reads()
