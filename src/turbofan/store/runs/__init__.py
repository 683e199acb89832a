"""The scheduler's reads and writes of runs, task instances and backfills."""
