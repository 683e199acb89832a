"""Many items in one task instance.

When a DAG file is parsed, `declare` turns `.stream()` into a `StreamOperator`. When that runs,
`run` starts these parts, and `verdict` decides how the try ends:

    inputs -> feeder -> lanes -> committer -> ledger -> chunks, checkpoints
                          |          '-> reports (progress and lanes, on Turbofan)
                        steps (one item: its operator or function, its triggers)

A downstream task reads the chunks through `results`.
"""
