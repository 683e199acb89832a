"""The Airflow 2 spellings that Airflow 3 has dropped, and the meaning that Airflow 2 gave a DAG."""
