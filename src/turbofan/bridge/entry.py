"""Loaded by Airflow while it is imported, through the `airflow.policy` entry point."""
