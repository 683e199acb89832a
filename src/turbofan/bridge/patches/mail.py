"""`email_on_failure` and `email_on_retry` for a team whose mail server is in `[smtp]`.

Airflow 3 sends these through the Connection `smtp_default` alone, although `send_email()` goes
by the `[smtp]` settings, as all e-mail did in Airflow 2. Here the settings are used unless that
Connection names a host.
"""

import functools
from typing import Any

from airflow.sdk import Connection
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowNotFoundException

from turbofan.bridge import sdk

SMTP_CONNECTION = "smtp_default"


def has_smtp_connection() -> bool:
    try:
        return bool(Connection.get(SMTP_CONNECTION).host)
    except AirflowNotFoundException:
        return False


def through_smtp_settings(send: Any) -> Any:
    @functools.wraps(send)
    def send_either_way(task: Any, ti: Any, context: Any, error: Any, log: Any) -> None:
        # The SDK calls `[email] email_backend` only if that is not the one it knows as its default.
        runner, name = sdk.locate(sdk.PATHS["default_email_backend"])
        default = getattr(runner, name)
        try:
            if conf.get("email", "email_backend") == default and not has_smtp_connection():
                setattr(runner, name, "")
            send(task, ti, context, error, log)
        except Exception:
            log.exception("The e-mail could not be sent")
        finally:
            setattr(runner, name, default)

    return send_either_way
