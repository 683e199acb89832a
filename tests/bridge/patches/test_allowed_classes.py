"""`[core] allowed_deserialization_classes` holds globs, and its twin regular expressions."""

import json

SETTING = "AIRFLOW__CORE__ALLOWED_DESERIALIZATION_CLASSES"
DAG = """
    from dataclasses import dataclass
    from airflow.sdk import DAG, task

    @dataclass
    class Order:
        number: int

    with DAG("orders"):
        give = task(lambda: Order(7), task_id="give")
        task(lambda order: order.number, task_id="take")(give())
"""


def run(product, **env):
    return product.cli("run", product.write("orders.py", DAG), "--json", env=env)


def test_a_glob_that_is_no_regular_expression_allows_its_classes(product):
    tasks = json.loads(run(product, **{SETTING: "other.[a-c *"}).stdout)["tasks"]
    assert {task["task_id"]: task for task in tasks}["take"]["return_value"] == 7


def test_a_faulty_regular_expression_is_named_with_its_setting(product):
    done = run(product, **{f"{SETTING}_REGEXP": "*"})
    assert done.returncode
    assert "allowed_deserialization_classes_regexp has '*'" in " ".join(done.stderr.split())
