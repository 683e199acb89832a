import socket

DAG = """
    from airflow.sdk import Variable

    with DAG("d"):
        task(task_id="t")(lambda: Variable.get("answer"))()
"""


def test_a_task_starts_while_celery_has_set_a_timeout_for_every_new_socket(bench):
    """It does so for the whole process, each time that it has lost its broker."""
    bench.variables["answer"] = "42"
    socket.setdefaulttimeout(60)
    try:
        assert bench.do(bench.dag(DAG)).value == "42"
    finally:
        socket.setdefaulttimeout(None)
