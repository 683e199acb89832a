"""Parsing DAG files on a worker: when a parse can be shared, and how a new one is made fast."""
