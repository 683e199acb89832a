"""The Connections that Airflow 2's database starts with, which a DAG of dialect 2 can count on.

Those that hold placeholders are left out, and so are those that would send a task's data to a
public service, such as `http_default`.
"""

import json
import tempfile
from typing import Any

from turbofan.settings import AirflowConfig

_LOCAL = {"host": "localhost"}
_KEY_FILE = json.dumps({"key_file": "~/.ssh/id_rsa", "no_host_key_check": True})
_FILES = {**_LOCAL, "login": "airflow", "extra": _KEY_FILE}

_DEFAULTS: dict[str, dict[str, Any]] = {
    "athena": {},
    "aws": {},
    "azure": {},
    "cassandra": {"host": "cassandra", "port": 9042},
    "elasticsearch": {**_LOCAL, "port": 9200, "schema": "http"},
    "fs": {"extra": '{"path": "/"}'},
    "ftp": {**_FILES, "port": 21, "password": "airflow"},
    "google_cloud": {"conn_type": "google_cloud_platform", "schema": "default"},
    "hiveserver2": {**_LOCAL, "port": 10000, "schema": "default"},
    "kubernetes": {},
    "livy": {"host": "livy", "port": 8998},
    "mongo": {"host": "mongo", "port": 27017},
    "mssql": {**_LOCAL, "port": 1433},
    "mysql": {"host": "mysql", "login": "root", "schema": "airflow"},
    "postgres": {
        "host": "postgres",
        "login": "postgres",
        "password": "airflow",
        "schema": "airflow",
    },
    "presto": {**_LOCAL, "port": 3400, "schema": "hive"},
    "redis": {"host": "redis", "port": 6379, "extra": '{"db": 0}'},
    "sftp": {**_FILES, "port": 22},
    "spark": {"host": "yarn", "extra": '{"queue": "root.default"}'},
    "sqlite": {},
    "ssh": _LOCAL,
    "trino": {**_LOCAL, "port": 3400, "schema": "hive"},
    "wasb": {"extra": '{"sas_token": null}'},
    "webhdfs": {**_LOCAL, "conn_type": "hdfs", "port": 50070},
    "yandexcloud": {"schema": "default"},
}
"""By the id without its `_default`, which is also the type unless another is given."""


def all_default_connections() -> list[dict[str, Any]]:
    return list(map(_fields, _DEFAULTS))


def default_connection(conn_id: str, config: AirflowConfig) -> dict[str, Any] | None:
    name, _, suffix = conn_id.rpartition("_")
    if suffix != "default" or name not in _DEFAULTS:
        return None
    if not config.flag("database", "load_default_connections", True):
        return None
    return _fields(name)


def _fields(name: str) -> dict[str, Any]:
    conn_id = f"{name}_default"
    file = {"host": f"{tempfile.gettempdir()}/{conn_id}.db"} if name == "sqlite" else {}
    return {"conn_id": conn_id, "conn_type": name, **_DEFAULTS[name], **file}
