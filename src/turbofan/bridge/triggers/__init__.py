"""Running the triggers of deferred tasks."""
