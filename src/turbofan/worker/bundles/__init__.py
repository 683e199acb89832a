"""The folders on this machine that hold each bundle's DAG files."""
