"""Turbofan's own settings and Airflow's, read without importing Airflow."""

import configparser
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from turbofan.errors import Invalid
from turbofan.home import Home

EXECUTORS = ("local", "celery")
_DIALECTS: dict[str, Literal[2, 3] | None] = {"": None, "2": 2, "3": 3}

OLD_NAMES = {
    ("api", "base_url"): ("webserver", "base_url"),
    ("api", "expose_config"): ("webserver", "expose_config"),
    ("api", "fallback_page_limit"): ("api", "page_size"),
    ("api", "ssl_cert"): ("webserver", "web_server_ssl_cert"),
    ("dag_processor", "dag_file_processor_timeout"): ("core", "dag_file_processor_timeout"),
    ("dag_processor", "refresh_interval"): ("scheduler", "dag_dir_list_interval"),
}
"""Of the settings that Turbofan reads, those for which Airflow still honours an earlier name."""


class AirflowConfig:
    """`AIRFLOW__SECTION__KEY` over `$AIRFLOW_HOME/airflow.cfg`. The file is never written."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.home = Path(environ.get("AIRFLOW_HOME") or "~/airflow").expanduser().absolute()
        self.file = Path(environ.get("AIRFLOW_CONFIG") or self.home / "airflow.cfg").expanduser()
        self._parser = configparser.ConfigParser(strict=False)
        try:
            self._parser.read(self.file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            raise Invalid(f"Cannot read {self.file}: {error}") from None

    def get(self, section: str, key: str, default: str = "") -> str:
        names = [(section, key), OLD_NAMES.get((section, key), (section, key))]
        found = (
            read(*name) for read in (self._from_environment, self._from_file) for name in names
        )
        value = next((value for value in found if value is not None), default)
        return os.path.expanduser(os.path.expandvars(value.strip()))

    def given(self) -> dict[tuple[str, str], str]:
        """Every setting that the user has set, by its section and key of today."""
        names = {(section, key) for section in self._parser for key in self._parser[section]}
        for variable in self._environ:
            if match := re.fullmatch(r"AIRFLOW__(\w+?)__(\w+)", variable):
                names.add((match[1].lower(), match[2].lower()))
        new_names = {old: new for new, old in OLD_NAMES.items()}
        return {new_names.get(name, name): self.get(*name) for name in names}

    def is_in_environment(self, section: str, key: str) -> bool:
        return self._from_environment(section, key) is not None

    def _from_environment(self, section: str, key: str) -> str | None:
        return self._environ.get(f"AIRFLOW__{section}__{key}".upper())

    def _from_file(self, section: str, key: str) -> str | None:
        try:
            return self._parser.get(section, key, fallback=None)
        except configparser.InterpolationError:
            # `%%` and `%(key)s` mean what they do in Airflow. Any other `%` stands for itself.
            return self._parser.get(section, key, raw=True)

    def integer(self, section: str, key: str, default: int) -> int:
        value = self.get(section, key) or default
        try:
            return int(value)
        except ValueError:
            raise Invalid(f"[{section}] {key} must be a whole number, not {value!r}.") from None

    def number(self, section: str, key: str, default: float) -> float:
        value = self.get(section, key) or default
        try:
            return float(value)
        except ValueError:
            raise Invalid(f"[{section}] {key} must be a number, not {value!r}.") from None

    def flag(self, section: str, key: str, default: bool) -> bool:
        value = self.get(section, key, str(default)).split("#")[0].strip().lower()
        if value not in ("true", "t", "1", "false", "f", "0"):
            raise Invalid(f"[{section}] {key} must be True or False, not {value!r}.")
        return value in ("true", "t", "1")


def configured_dialect(environ: Mapping[str, str]) -> Literal[2, 3] | None:
    """For the DAG files that could be either Airflow's."""
    text = environ.get("TURBOFAN_DIALECT", "").strip()
    if text not in _DIALECTS:
        raise Invalid(f"TURBOFAN_DIALECT must be 2 or 3, not {text!r}.")
    return _DIALECTS[text]


@dataclass(frozen=True)
class Settings:
    home: Home
    database_url: str
    airflow: AirflowConfig
    environ: Mapping[str, str]
    executor: str = "local"
    broker_url: str | None = None

    @classmethod
    def load(cls, environ: Mapping[str, str] = os.environ) -> "Settings":
        home = Home(Path(environ.get("TURBOFAN_HOME") or "~/.turbofan").expanduser().absolute())
        executor = (environ.get("TURBOFAN_EXECUTOR") or "local").lower()
        if executor not in EXECUTORS:
            raise Invalid(f"TURBOFAN_EXECUTOR must be 'local' or 'celery', not {executor!r}.")
        configured_dialect(environ)
        return cls(
            home=home,
            database_url=environ.get("TURBOFAN_DATABASE_URL", "").strip(),
            airflow=AirflowConfig(environ),
            environ=environ,
            executor=executor,
            broker_url=environ.get("TURBOFAN_BROKER_URL"),
        )

    @property
    def uses_postgres(self) -> bool:
        """Otherwise the store is a SQLite file, and everything runs on one machine."""
        scheme = self.database_url.strip().partition(":")[0].partition("+")[0]
        return scheme.lower() in ("postgres", "postgresql")

    @property
    def uses_remote_logs(self) -> bool:
        return self.airflow.flag("logging", "remote_logging", False)

    def number(self, name: str, default: float) -> float:
        text = self.environ.get(name) or str(default)
        with suppress(ValueError):
            if 0 <= float(text) < math.inf:
                return float(text)
        raise Invalid(f"{name} must be a number that is not negative, not {text!r}.")


def use_dags_at(path: Path) -> None:
    """Make `[core] dags_folder` the folder that a command was given, unless it holds that already.

    DAG files and libraries such as dag-factory find their YAML and SQL files through the setting.
    """
    airflow, given = AirflowConfig(os.environ), Path(os.path.abspath(path))
    configured = os.path.abspath(airflow.get("core", "dags_folder") or airflow.home / "dags")
    if not given.is_relative_to(configured):
        os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = str(given.parent if given.is_file() else given)
