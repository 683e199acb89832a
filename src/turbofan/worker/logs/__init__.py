"""From what a process prints to a try's masked, stored log."""
