"""Loaded while Airflow is imported, on stock Airflow too. It gives Airflow `.stream()`.

`bridge.patches.stream` decides where Airflow must call on streams, and these are the calls. Each
imports what it needs only when it is made, so a process without streams loads nothing else.
"""

from typing import Any

from turbofan.bridge.patches import stream as patches


class _Streams:
    def stream(self, partial: Any, arguments: dict[str, Any]) -> Any:
        from turbofan.stream.declare import declare

        return declare.stream(partial, arguments)

    def stream_kwargs(self, partial: Any, kwargs: Any, strict: bool, given: dict[str, Any]) -> Any:
        from turbofan.stream.declare import declare

        return declare.stream_kwargs(partial, kwargs, strict, given)

    def batch(self, values: Any, size: int) -> Any:
        from turbofan.stream.inputs.batches import BatchXComArg

        return BatchXComArg(values, size)

    def from_reference(self, reference: Any) -> Any:
        from turbofan.stream.storage.results import from_reference

        return from_reference(reference)

    def to_stored(self, value: Any, owner: dict[str, Any]) -> Any:
        from turbofan.stream.storage.results import StoredSequence

        if not isinstance(value, StoredSequence):
            return value
        # A task that passes results on gets a copy, which outlives a clear of the stream.
        return {patches.MARKER: value.reference()} if value.belongs_to(owner) else list(value)

    def join_shards(self, values: list[Any]) -> list[Any]:
        from turbofan.stream.storage.results import join_shards

        return join_shards(values)

    def refuse_gaps(self, zipped: Any) -> None:
        from turbofan.stream.inputs.sources import refuse_gaps

        refuse_gaps(zipped)

    def spare_chunks(self, ti_id: Any, xcom_keys: list[str]) -> list[str]:
        from turbofan.stream.storage.checkpoints import spare_chunks

        return spare_chunks(ti_id, xcom_keys)


patches.install(_Streams())
