"""What the dialect 2 cases share. Each call of `case` makes one DAG."""

import json
import os
from datetime import datetime
from pathlib import Path

from airflow import DAG

START = datetime(2024, 1, 1)
ONCE = {"schedule_interval": "@once"}


def case(dag_id, **arguments):
    return DAG(dag_id, **{"start_date": START, **arguments})


def note(dag_id, *values):
    """Record a line in the outcome, from a callback."""
    with Path(os.environ["CASE_NOTES"], dag_id).open("a") as file:
        file.write(json.dumps(values, default=str) + "\n")


def iso(date):
    """Some dates in a context are proxies, which may stand for `None`."""
    return date.isoformat() if date else None


def raised(function, *kinds):
    """The first of these kinds of exception that the function raises."""
    try:
        function()
    except kinds as error:
        return next(kind.__name__ for kind in kinds if isinstance(error, kind))
    return "nothing"
