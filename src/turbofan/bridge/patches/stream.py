"""What `.stream()` needs of Airflow. These are the only patches that stock Airflow gets.

`install` runs while Airflow is being imported, and patches as little as it can. On stock Airflow
the rest waits until a DAG file declares a stream or a task reads a stream's results. What a stream
then does is the business of the `stream` package, which gives `install` its `Streams`.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from turbofan.bridge import sdk
from turbofan.bridge.patches.hooks import patch

MARKER = "turbofan_stream"
"""The only key of an XCom value that stands for a stream's results."""

_TASK_RUNNER = "airflow.sdk.execution_time.task_runner"
_XCOM = "airflow.sdk.execution_time.xcom:XCom"


class Streams(Protocol):
    def stream(self, partial: Any, arguments: dict[str, Any]) -> Any: ...
    def stream_kwargs(
        self, partial: Any, kwargs: Any, strict: bool, given: dict[str, Any]
    ) -> Any: ...
    def batch(self, values: Any, size: int) -> Any: ...
    def from_reference(self, reference: Any) -> Any: ...
    def to_stored(self, value: Any, owner: dict[str, Any]) -> Any: ...
    def join_shards(self, values: list[Any]) -> list[Any]: ...
    def refuse_gaps(self, zipped: Any) -> None: ...
    def spare_chunks(self, ti_id: Any, xcom_keys: list[str]) -> list[str]: ...


_streams: Streams
_on_turbofan = False
_in_use = False


def on_turbofan() -> bool:
    """Whether Turbofan started this process, and not stock Airflow."""
    return _on_turbofan


def note_turbofan() -> None:
    global _on_turbofan
    _on_turbofan = True


def install(streams: Streams) -> None:
    """These come before the patches of `table`, so each is the innermost of its row."""
    global _streams
    _streams = streams
    patch("airflow.sdk.definitions.mappedoperator:OperatorPartial", with_stream_methods)
    patch(sdk.PATHS["TaskDecorator"], with_stream_methods)
    patch("airflow.sdk.definitions.decorators.task_group:task_group", making_streamable_groups)
    patch("airflow.sdk.definitions.xcom_arg:XComArg", with_batch_method)
    patch(f"{_XCOM}.deserialize_value", reading_results)


@functools.cache
def prepare() -> None:
    """Streams or their results have turned up in this process."""
    global _in_use
    _in_use = True
    if not on_turbofan():
        patch(f"{_XCOM}.serialize_value", writing_results)
        patch("airflow.sdk.definitions.xcom_arg:ZipXComArg.resolve", refusing_gaps)
        patch(sdk.PATHS["run_task_and_map_outcome"], _keeping_chunks)


def with_stream_methods(partial_class: Any) -> Any:
    def stream(self: Any, /, **arguments: Any) -> Any:
        """Like `expand()`, but all the items run inside one task instance."""
        return _streams.stream(self, arguments)

    def stream_kwargs(self: Any, /, kwargs: Any, *, strict: bool = True, **options: Any) -> Any:
        """Like `expand_kwargs()`, but all the items run inside one task instance."""
        return _streams.stream_kwargs(self, kwargs, strict, options)

    partial_class.stream = stream
    partial_class.stream_kwargs = stream_kwargs
    return partial_class


def making_streamable_groups(task_group: Any) -> Any:
    """What the decorator makes has a class of its own, which gets the methods."""
    with_stream_methods(type(task_group(lambda: None)))
    return task_group


def with_batch_method(output_class: Any) -> Any:
    def batch(self: Any, size: int) -> Any:
        """As the input of a stream, makes each item a list of up to `size` values."""
        return _streams.batch(self, size)

    output_class.batch = batch
    return output_class


# Results are stored as a plain dict that says where their chunks are. It is converted outside
# the XCom backend, since a custom one need not know how to store any class of ours.


def reading_results(deserialize: Any) -> Any:
    @functools.wraps(deserialize)
    def deserialize_value(result: Any) -> Any:
        value = deserialize(result)
        # Stock Airflow's API server calls this too, and could not fetch the chunks.
        if type(value) is dict and MARKER in value and len(value) == 1 and _is_in_task():
            prepare()
            return _streams.from_reference(value[MARKER])
        return value

    return staticmethod(deserialize_value)


def _is_in_task() -> bool:
    return hasattr(sys.modules.get(_TASK_RUNNER), "SUPERVISOR_COMMS")


def writing_results(serialize: Any) -> Any:
    @functools.wraps(serialize)
    def serialize_value(value: Any, **owner: Any) -> Any:
        return serialize(value=_streams.to_stored(value, owner) if _in_use else value, **owner)

    return staticmethod(serialize_value)


def join_shards(values: list[Any]) -> list[Any]:
    """Given the values of a task's instances, a new list of one sequence if those are shards."""
    return _streams.join_shards(values) if _in_use and values else values


def resolving_shards(resolve: Any) -> Any:
    """Shards have map indexes, though their operator is not a mapped one."""

    @functools.wraps(resolve)
    def resolve_shards(self: Any, context: Any) -> Any:
        task = self.operator
        if hasattr(task, "stream_options"):
            is_alone = task.get_closest_mapped_task_group() is None
            joined = context["ti"].xcom_pull(task.task_id, key=self.key) if is_alone else None
            if joined is not None:
                return joined
        return resolve(self, context)

    return resolve_shards


def refusing_gaps(resolve: Any) -> Any:
    """Airflow zips by position, which failed and skipped items would shift."""

    @functools.wraps(resolve)
    def resolve_without_gaps(self: Any, context: Any) -> Any:
        zipped = resolve(self, context)
        if _in_use:
            _streams.refuse_gaps(zipped)
        return zipped

    return resolve_without_gaps


def _keeping_chunks(run: Any) -> Any:
    """Stock Airflow deletes a task's XComs as each try starts, a stream's results included."""

    @functools.wraps(run)
    def run_keeping_chunks(ti: Any, *args: Any, **kwargs: Any) -> Any:
        if hasattr(ti.task, "stream_options"):
            grant = sdk.run_context(ti)
            grant.xcom_keys_to_clear = _streams.spare_chunks(ti.id, grant.xcom_keys_to_clear or [])
        return run(ti, *args, **kwargs)

    return run_keeping_chunks


class _ContextStack:
    """As much of a list as Airflow uses."""

    def __init__(self, current: Callable[[], list[Any]]) -> None:
        self._current = current

    def __len__(self) -> int:
        return len(self._current())

    def __getitem__(self, index: int) -> Any:
        return self._current()[index]

    def append(self, context: Any) -> None:
        self._current().append(context)

    def pop(self) -> Any:
        return self._current().pop()


@contextmanager
def contexts_from(own_stack: Callable[[], list[Any] | None]) -> Iterator[None]:
    """Give each item its own `get_current_context()`. Airflow has one stack for the process."""
    places = [sdk.locate(sdk.PATHS[name]) for name in ("context_stack", "imported_context_stack")]
    shared = sdk.context_stack
    stack = _ContextStack(lambda: own_stack() or shared)
    for module, name in places:
        setattr(module, name, stack)
    try:
        yield
    finally:
        for module, name in places:
            setattr(module, name, shared)


class _ThreadedComms:
    def __init__(self, comms: Any) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._comms = comms
        self._sender = ThreadPoolExecutor(1, "stream-comms")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._comms, name)

    async def asend(self, msg: Any) -> Any:
        import asyncio

        return await asyncio.wrap_future(self._sender.submit(self._comms.send, msg))


@contextmanager
def comms_for_any_thread() -> Iterator[None]:
    """Let items mix sync and async requests.

    Stock Airflow's `asend` holds a lock across awaits, so a `send` on that loop fails, and it
    works on one loop only. Its `send` alone is safe. Turbofan's own comms need no help.
    """
    task_runner: Any = importlib.import_module(_TASK_RUNNER)
    comms = task_runner.SUPERVISOR_COMMS
    if not on_turbofan():
        task_runner.SUPERVISOR_COMMS = _ThreadedComms(comms)
    try:
        yield
    finally:
        task_runner.SUPERVISOR_COMMS = comms
