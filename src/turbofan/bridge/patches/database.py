"""Airflow's database stays closed, and its models can still be made, as `Connection(...)` is."""

from airflow.models import import_all_models
from airflow.sdk.execution_time.supervisor import block_orm_access
from sqlalchemy import event
from sqlalchemy.orm import Mapper


def close() -> None:
    block_orm_access()
    # The models refer to each other by name. Airflow arranges this only as it opens its database.
    event.listen(Mapper, "before_configured", import_all_models, once=True)
