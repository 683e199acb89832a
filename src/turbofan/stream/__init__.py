"""Many items in one task instance."""
