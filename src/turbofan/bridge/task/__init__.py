"""Running one attempt of a task, or its callbacks."""
