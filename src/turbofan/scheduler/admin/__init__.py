"""Commands and questions about DAG files, pools, logs and stored task data."""
