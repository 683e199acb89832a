"""Running one item, so that it looks like a mapped task instance of its own."""
