"""Setting, deleting and clearing the state of a task and of an asset."""

from airflow.sdk import DAG, Asset, task

ledger = Asset("case_ledger", uri="case://ledger")


def exercise(store):
    store.set("a/b c", {"n": 0})
    store.set("gone", 1)
    store.set("kept", False)
    store.delete("gone")
    store.delete("never_there")
    seen = [store.get("a/b c"), store.get("gone"), store.get("kept")]
    store.clear()
    return [*seen, store.get("kept")]


with DAG("data_state_stores", schedule=None):

    @task
    def of_task(task_state_store):
        return exercise(task_state_store)

    @task(outlets=[ledger])
    def of_asset(asset_state_store):
        seen = exercise(asset_state_store[ledger])
        asset_state_store[ledger].set("watermark", 7)
        return seen

    @task(inlets=[Asset.ref(uri=ledger.uri)])
    def by_uri(asset_state_store):
        return asset_state_store.get("watermark")

    of_task()
    of_asset() >> by_uri()
