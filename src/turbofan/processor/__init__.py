"""Keeps the scheduler's specs and schedules in step with the DAG files."""
