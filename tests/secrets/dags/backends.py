"""Secrets back ends that read the JSON file which their settings name."""

import json
from pathlib import Path

from airflow.secrets import BaseSecretsBackend


class FileBackend(BaseSecretsBackend):
    def __init__(self, path):
        self.values = json.loads(Path(path).read_text())

    def get_variable(self, key, team_name=None):
        return self.values.get(key)

    def get_conn_value(self, conn_id, team_name=None):
        return self.values.get(conn_id)
