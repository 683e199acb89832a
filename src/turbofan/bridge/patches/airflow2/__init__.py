"""The Airflow 2 spellings that Airflow 3 has dropped."""
