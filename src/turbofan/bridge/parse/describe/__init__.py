"""From a DAG file to Airflow's objects, and from those to specs."""

from turbofan.bridge.parse.describe.dags import describe
from turbofan.bridge.parse.describe.loading import LoadedFile, load_file

__all__ = ["LoadedFile", "describe", "load_file"]
