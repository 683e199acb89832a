"""Processes that do one job for the worker that needs Airflow, and run no task."""
