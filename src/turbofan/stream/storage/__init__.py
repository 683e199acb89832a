"""How the outcomes of items are stored, and read by later tries and downstream tasks."""
