import os
import signal
import sys

from airflow.sdk import DAG, BaseNotifier, task
from airflow.sdk.log import mask_secret


class Pager(BaseNotifier):
    def notify(self, context):
        mask_secret("hunter2-token")
        print("calling <b>the pager</b>")
        raise ConnectionError("hunter2-token was refused")


def divide(context):
    return 1 / 0


def die(context):
    os.kill(os.getpid(), signal.SIGKILL)


def leave(context):
    sys.exit(0)


def give_up(context):
    sys.exit(3)


async def never_awaited(context):
    pass


with DAG("unheard", on_failure_callback=[leave, never_awaited, Pager()]):

    @task(email="nobody@example.com", on_failure_callback=divide)
    def raises():
        raise ValueError("on purpose")

    @task(email="ops@example.com", on_failure_callback=[leave, give_up])
    def mails():
        raise ValueError("the disk is full")

    @task(email="killed@example.com")
    def killed():
        die(None)

    @task(on_success_callback=die)
    def succeeds():
        pass

    raises(), mails(), killed(), succeeds()
