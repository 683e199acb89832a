"""What the CLI, the API and the web UI read from the store, as typed records."""
