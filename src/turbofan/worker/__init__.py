"""Processes on one machine: fork, supervise, kill, log, time."""
