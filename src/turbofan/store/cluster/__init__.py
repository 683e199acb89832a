"""The scheduler's lease, and the rows about workers and pools."""
