"""What `.stream()` does while a DAG file is parsed."""
