"""Running a DAG file, and learning what it made, read and left behind."""
