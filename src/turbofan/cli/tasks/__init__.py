"""The commands about task instances."""
