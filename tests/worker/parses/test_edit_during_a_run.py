"""A run keeps its graph, so code that is edited under it may ask for inputs that it never made."""

DAG = """
import pathlib
from airflow.sdk import DAG, task

FLAG = pathlib.Path(__file__).with_name("edited")

@task
def load(rows):
    return repr(rows)

with DAG("d"):
    edit = task(lambda: FLAG.touch(), task_id="edit")()
    inputs = {"of_new": 1, "of_new_map": 1, "of_later": 1}
    later = task(lambda: 7, task_id="later")()
    if FLAG.exists():
        inputs["of_new"] = task(lambda: 7, task_id="new")()
        inputs["of_new_map"] = task(lambda x: x, task_id="new_map").expand(x=[1])
        inputs["of_later"] = later
    loads = {name: load.override(task_id=name)(rows) for name, rows in inputs.items()}
    edit >> list(loads.values())
    if not FLAG.exists():
        loads["of_later"] >> later
    load.override(task_id="of_none")(edit)
"""


def test_a_task_fails_if_an_edit_gave_it_an_input_that_its_run_has_not_made(product):
    run = product.run(DAG)

    assert run.value("of_none") == "None"
    for task_id in ("of_new", "of_new_map", "of_later"):
        assert run.task(task_id)["state"] == "failed"
        assert "edited after the run had got its graph" in str(run.log(task_id))
