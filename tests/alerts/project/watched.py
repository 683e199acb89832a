from airflow.sdk import DAG, Asset, AssetWatcher, task
from notes import note
from spool import Spool

orders = Asset("orders", watchers=[AssetWatcher("spool", Spool())])

with DAG("watched", schedule=orders | Asset("other")):

    @task
    def read(triggering_asset_events):
        for event in triggering_asset_events[orders]:
            note("read", event.extra)

    read()
