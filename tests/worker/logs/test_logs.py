from tests.support.waiting import wait_for
from turbofan.core.outcomes import Succeeded
from turbofan.protocol.work import Kill


def events(attempt, logger):
    return [line["event"] for line in attempt.log if line.get("logger") == logger]


def test_a_log_holds_logging_and_both_streams_of_the_task_and_its_children(bench):
    run = bench.dag("""
        import logging, subprocess
        print("at the top")
        with DAG("d"):
            @task
            def t():
                logging.getLogger("mine").warning("logged %d", 1)
                print("printed é")
                subprocess.run("echo child > /dev/stdout; echo complaint >&2; cat", shell=True)
                os.write(1, b"\\xff broken\\r\\nunfinished")
                raise ValueError("the end")
            t()
    """)
    attempt = bench.do(run)

    assert attempt.log[0]["event"] == "Worker startup parse complete"
    assert all(list(line)[:3] == ["timestamp", "level", "event"] for line in attempt.log)
    assert "Task failed with exception" in events(attempt, "task")
    assert events(attempt, "task")[1:3] == ["::group::Pre Execute", "::endgroup::"]
    assert events(attempt, "mine") == ["logged 1"]
    assert events(attempt, "task.stderr") == ["complaint"]
    printed = ["at the top", "printed é", "child", "\ufffd broken", "unfinished"]
    assert events(attempt, "task.stdout") == printed
    (failure,) = (line for line in attempt.log if "error_detail" in line)
    assert failure["error_detail"][0]["exc_value"] == "the end"


def test_prints_and_records_keep_their_order(bench):
    run = bench.dag("""
        import logging
        with DAG("d"):
            @task
            def t():
                for n in range(200):
                    (print if n % 3 else logging.getLogger("mine").info)(f"line {n}")
                print("one ", end="", flush=True)
                logging.getLogger("mine").info("between")
                print("line")
            t()
    """)
    log = [e["event"] for e in bench.do(run).log if e["logger"] in ("mine", "task.stdout")]

    assert log == [*(f"line {n}" for n in range(200)), "between", "one line"]


def test_a_very_long_record_keeps_its_text_its_level_and_its_masks(bench):
    run = bench.dag("""
        import logging
        from airflow.sdk.log import mask_secret
        with DAG("d"):
            @task
            def t():
                mask_secret("s3cret" * 20)
                print("one ", end="", flush=True)
                logging.getLogger("mine").warning(("s3cret" * 20 + '"é\\n\\x01') * 25_000)
                print("line")
            t()
    """)
    attempt = bench.do(run)

    pieces = [line for line in attempt.log if line["level"] == "warning"]
    assert len(pieces) > 2 and pieces[-1]["logger"] == "mine"
    assert "".join(piece["event"] for piece in pieces) == '***"é\n\x01' * 25_000
    assert events(attempt, "task.stdout") == ["one line"]


def test_secrets_are_masked_wherever_they_come_from_and_however_they_are_printed(bench):
    key = "-----BEGIN KEY-----\nfirst-line-of-key\nsecond-line-of-key"
    bench.variables |= {"db_password": "variable-secret", "plain": "plain-value", "api_key": key}
    bench.variables["settings"] = '{"token": "nested-secret", "region": "north-pole"}'
    bench.connections["db"] = {"password": 'p@ss"word', "extra": '{"secret": "extra-secret"}'}
    run = bench.dag("""
        import json, logging, structlog, subprocess
        from airflow.sdk import Connection, Variable
        from airflow.sdk.log import mask_secret
        with DAG("d"):
            @task
            def t():
                mask_secret("own-secret")
                connection = Connection.get("db")
                names = ["db_password", "plain", "settings", "api_key"]
                values = [*map(Variable.get, names), "own-secret", connection.password]
                print(*values, values, json.dumps(values), connection.get_uri())
                logging.getLogger("mine").info("%s", values)
                structlog.get_logger().info("fields", nested={"a": values}, password="by-name")
                subprocess.run("env | grep ^AIRFLOW_ >&2", shell=True)
                raise ValueError(connection.extra_dejson["secret"])
            t()
    """)
    text = bench.do(run).text

    secrets = ["variable-secret", "nested-secret", "extra-secret", "own-secret", "by-name"]
    secrets += ["line-of-key", "p@ss", "p%40ss"]
    secrets += ["env%2Fpassword", "env-api-key", "json-password", "env-variable-token"]
    assert [secret for secret in secrets if secret in text] == []
    assert all(shown in text for shown in ("plain-value", "north-pole", "AIRFLOW_VAR_MY_TOKEN=***"))


def test_an_endless_line_is_cut_but_never_through_a_secret(bench):
    run = bench.dag("""
        from airflow.sdk.log import mask_secret
        with DAG("d"):
            @task
            def t():
                mask_secret("s3cret" * 20)
                sys.stdout.write(("s3cret" * 20 + "-" * 7) * 25_000)
            t()
    """)
    pieces = events(bench.do(run), "task.stdout")

    assert len(pieces) > 1
    assert "".join(pieces) == "***-------" * 25_000


def test_a_task_that_floods_its_output_holds_up_no_other(bench):
    run = bench.dag("""
        import subprocess
        with DAG("d"):
            task(task_id="floods")(lambda: subprocess.run(["yes", "y" * 200]))()
            task(task_id="quiet")(lambda: print("hello"))()
    """)
    flood = bench.start(run, "floods")
    wait_for(lambda: flood.log_file.exists() and flood.log_file.stat().st_size > 1_000_000)

    assert bench.do(run, "quiet").outcome == Succeeded()
    bench.order(Kill(flood.id, "enough"))
    assert flood.wait().cause == "enough"
    flood.log_file.unlink()


def test_a_log_that_cannot_be_written_does_not_fail_the_task(bench, caplog):
    run = bench.dag('with DAG("d"): task(task_id="t")(lambda: print("lost"))()')
    folder = bench.settings.home.run_logs("d", run.id)
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.touch()

    assert bench.do(run).outcome == Succeeded()
    assert "are being lost" in caplog.text
