"""Running a DAG in this process: the work behind `run`, `dags test` and `tasks test`."""
