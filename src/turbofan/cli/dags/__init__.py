"""The commands about DAGs and their runs."""
