"""The door to Airflow. Its code runs only in the zygote and the zygote's descendants."""
