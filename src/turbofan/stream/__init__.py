"""Many items in one task instance.

When a DAG file is parsed, `declare` turns `.stream()` into a `StreamOperator`, which holds a
`plan`. Each item goes through the plan's steps: the tasks of a streamed group, or the one task of
a plain stream. `run` starts these parts, and its `verdict` decides how the try ends:

    inputs -> feeder -> dispatcher -> committer -> ledger -> chunks, checkpoints
                           |             '-> reports (progress goes out; slots and turns come in)
                         item (flow: which step is next; steps: one call of an operator)

A downstream task reads the chunks through `storage.results`, and an eager stream does so while
they are being written. Each package imports only those after it in this list: `declare`, `run`,
`item`, `plan`, `inputs`, `storage`.
"""
