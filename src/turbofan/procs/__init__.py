"""Processes as the operating system sees them: their ids, their descendants, their environment."""
