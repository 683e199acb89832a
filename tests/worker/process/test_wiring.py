import socket

DAG = """
    from turbofan.bridge.process import child

    with DAG("d"):
        task(task_id="t")(lambda: os.get_blocking(child.CONTROL_FD))()
"""


def test_a_process_can_wait_for_its_worker_although_celery_had_set_a_default_timeout(bench):
    """Celery does so for the whole process, each time that it has lost its broker."""
    socket.setdefaulttimeout(60)
    try:
        assert bench.do(bench.dag(DAG)).value is True
    finally:
        socket.setdefaulttimeout(None)
