"""A failed try says what was raised, in one short line."""

import pytest


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("KeyError('region')", "KeyError: 'region'"),
        ("AirflowFailException('\\nno rows\\nin the table')", "AirflowFailException: no rows"),
        ("SystemExit(3)", "SystemExit: 3"),
        ("TimeoutError()", "TimeoutError"),
        ("OSError('a\\0b\\x1bc')", "OSError: a b c"),
        ("OSError('no caf' + chr(0xDCE9) + '.csv')", "OSError: no caf .csv"),
        ("ValueError('sent ' + 'x' * 10_000)", "ValueError: sent ..."),
        ("ValueError(f'bad key {secret} here')", "ValueError: bad key *** here"),
        ("type('Odd', (Exception,), {'__str__': lambda self: 1 / 0})()", "Odd"),
    ],
)
def test_the_cause_is_the_exceptions_type_and_first_line(bench, error, cause):
    run = bench.dag(f"""
        from airflow.sdk.exceptions import AirflowFailException
        from airflow.sdk.log import mask_secret

        def fail():
            mask_secret(secret := "first-half\\nsecond-half")
            raise {error}

        with DAG("d"):
            task(task_id="t")(fail)()
    """)
    assert bench.do(run).outcome.cause == cause


def test_a_failure_while_deferring_has_its_cause(bench):
    run = bench.dag("""
        from airflow.sdk import BaseOperator
        from airflow.triggers.base import BaseTrigger

        class Broken(BaseTrigger):
            run = None

            def serialize(self):
                raise TypeError("cannot be sent")

        class Defers(BaseOperator):
            def execute(self, context):
                self.defer(trigger=Broken(), method_name="execute")

        with DAG("d"):
            Defers(task_id="t")
    """)
    assert bench.do(run).outcome.cause == "TypeError: cannot be sent"
