"""An attempt on a worker: getting its process, answering it, and seeing it to its end."""
