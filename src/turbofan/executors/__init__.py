"""Ways to hand an attempt to a worker."""
