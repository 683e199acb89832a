"""The worker under the real scheduler."""

from pathlib import Path


def test_a_lost_try_is_retried_and_its_callback_belongs_to_that_try(product):
    result = product.run("""
        import os, time
        from airflow.sdk import DAG, task

        time.sleep(0.3)

        def on_retry(context):
            print("lost try", context["ti"].try_number, context["exception"])

        with DAG("lost", on_success_callback=lambda context: print("run", context["reason"])):
            @task(retries=1, retry_delay=0, on_retry_callback=on_retry)
            def dies(ti=None):
                if ti.try_number == 1:
                    os._exit(0)

            dies() >> task(task_id="after")(lambda: 1)()
    """)

    second_log = Path(result.task("dies")["log_file"])
    first_log = second_log.with_name("attempt=1.log")
    assert (result.state, result.task("dies")["try_number"]) == ("success", 2)
    assert "lost try 1 its process exited with code 0" in first_log.read_text()
    assert "run success" in (second_log.parent.parent / "callbacks.log").read_text()
    assert result.log("dies")[0]["dag_file_parse_ms"] >= 300
    assert result.log("after")[0]["dag_file_parse_ms"] == 0


def test_a_return_value_that_the_scheduler_refuses_fails_the_try(product):
    result = product.run("""
        from airflow.sdk import DAG, task

        with DAG("refused"):
            @task(retries=1, retry_delay=0)
            def numbers(ti=None):
                return list(range(2000 if ti.try_number == 1 else 2))

            task(task_id="same")(lambda n: n).expand(n=numbers())
    """)

    first_log = Path(result.task("numbers")["log_file"]).with_name("attempt=1.log")
    assert "max_map_length" in first_log.read_text()
    assert "max_map_length" in result.process.stderr
    assert result.task("numbers")["try_number"] == 2
    assert [result.value("same", index) for index in range(2)] == [0, 1]
