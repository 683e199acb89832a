"""Variables and Connections, and their encryption."""
