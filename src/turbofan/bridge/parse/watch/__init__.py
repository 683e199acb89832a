"""Finding out what a parse does, to decide whether tasks can share it. Start at `watch`."""
