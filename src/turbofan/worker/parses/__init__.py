"""Which parse of a DAG file an attempt may use, and the seeds that make a new one cheap."""
