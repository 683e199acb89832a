"""DAGs, their versions and their files."""
