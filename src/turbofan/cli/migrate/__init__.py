"""Bringing settings and history over from a running Airflow."""
