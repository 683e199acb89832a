"""Turbofan's own settings and Airflow's, read without importing Airflow."""

import configparser
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from turbofan.errors import Invalid
from turbofan.home import Home

EXECUTORS = ("local", "celery")
_DIALECTS: dict[str, Literal[2, 3] | None] = {"": None, "2": 2, "3": 3}


class AirflowConfig:
    """`AIRFLOW__SECTION__KEY` over `$AIRFLOW_HOME/airflow.cfg`. The file is never written."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.home = Path(environ.get("AIRFLOW_HOME") or "~/airflow").expanduser().absolute()
        self.file = Path(environ.get("AIRFLOW_CONFIG") or self.home / "airflow.cfg").expanduser()
        self._parser = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            self._parser.read(self.file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            raise Invalid(f"Cannot read {self.file}: {error}") from None

    def get(self, section: str, key: str, default: str = "") -> str:
        value = self._environ.get(f"AIRFLOW__{section}__{key}".upper())
        if value is None:
            value = self._parser.get(section, key, fallback=default)
        return os.path.expanduser(os.path.expandvars(value.strip()))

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
