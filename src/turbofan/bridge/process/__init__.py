"""What every process with Airflow in it has: its start, its sockets and its forks."""
