"""The environment of every process that runs user code."""

import sys

from turbofan.errors import Invalid
from turbofan.procs.concealment import SERVER_KEY
from turbofan.settings import Settings

START_METHOD = "TURBOFAN_START_METHOD"


def start_method(settings: Settings) -> str:
    # macOS's system libraries crash in a forked child once the parent has used them.
    default = "fork" if sys.platform == "linux" else "spawn"
    method = (settings.environ.get(START_METHOD) or default).lower()
    if method not in ("fork", "spawn"):
        raise Invalid(f"{START_METHOD} must be 'fork' or 'spawn', not {method!r}.")
    return method


def for_user_code(settings: Settings) -> dict[str, str]:
    environ = {k: v for k, v in settings.environ.items() if not SERVER_KEY.fullmatch(k)}
    defaults = {
        ("core", "load_examples"): "False",
        # Airflow's default asks DNS for every task.
        ("core", "hostname_callable"): "socket.gethostname",
        # Importing Airflow creates this folder.
        ("logging", "base_log_folder"): str(settings.home.path / "logs"),
    }
    for (section, key), value in defaults.items():
        if not settings.airflow.get(section, key):
            environ[f"AIRFLOW__{section}__{key}".upper()] = value
    # A server uploads the logs, and there are no teams. With either setting on, Airflow cannot be
    # imported where what it needs is missing.
    environ["AIRFLOW__LOGGING__REMOTE_LOGGING"] = environ["AIRFLOW__CORE__MULTI_TEAM"] = "False"
    # Importing Airflow reads this setting, and would run a team's `sql_alchemy_conn_cmd` or load
    # the driver of a database that is never used here. The value is Airflow's default.
    environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = f"sqlite:///{settings.airflow.home}/airflow.db"
    # Under `run_as_user`, `~` is another folder.
    environ["AIRFLOW_HOME"] = str(settings.airflow.home)
    environ[START_METHOD] = start_method(settings)
    return environ
