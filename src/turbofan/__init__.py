"""Turbofan runs Apache Airflow DAG files on its own scheduler, store and workers."""

__version__ = "0.1.0"
