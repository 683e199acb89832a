"""The scheduler's dealings with workers: who is there, what they are sent, what they report."""
