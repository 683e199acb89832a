"""What runs next, and why the rest waits. No I/O, no clock, no Airflow."""
