"""What `.stream()` needs of Airflow. This is the only patch that stock Airflow gets.

`install` runs while Airflow is being imported, so it only leaves hooks. All else waits until a
DAG file declares a stream or a task reads a stream's results.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from turbofan.bridge.patches.hooks import after_import

MARKER = "turbofan_stream"
"""The only key of an XCom value that stands for a stream's results."""

_TASK_RUNNER = "airflow.sdk.execution_time.task_runner"
_XCOM = "airflow.sdk.execution_time.xcom"

_on_turbofan = False


def on_turbofan() -> bool:
    """Whether Turbofan started this process, and not stock Airflow."""
    return _on_turbofan


def apply() -> None:
    global _on_turbofan
    _on_turbofan = True
    install()
    after_import(_XCOM, lambda module: _join_shards(module.XCom))


@functools.cache
def install() -> None:
    after_import("airflow.sdk.definitions.mappedoperator", lambda m: _add_to(m.OperatorPartial))
    after_import("airflow.sdk.bases.decorator", lambda m: _add_to(m._TaskDecorator))
    after_import(_XCOM, lambda module: _read_results(module.XCom))


@functools.cache
def prepare() -> None:
    """Patch a process in which streams or their results have turned up."""
    _write_results(importlib.import_module(_XCOM).XCom)
    _resolve_arguments(importlib.import_module("airflow.sdk.definitions.xcom_arg"))
    if not on_turbofan():
        after_import(_TASK_RUNNER, _keep_chunks_between_tries)


def _add_to(partial_class: Any) -> None:
    def stream(self: Any, /, **arguments: Any) -> Any:
        """Like `expand()`, but all the items run inside one task instance."""
        from turbofan.stream.declare import declare

        return declare.stream(self, arguments)

    def stream_kwargs(self: Any, /, kwargs: Any, *, strict: bool = True, **options: Any) -> Any:
        """Like `expand_kwargs()`, but all the items run inside one task instance."""
        from turbofan.stream.declare import declare

        return declare.stream_kwargs(self, kwargs, strict, options)

    partial_class.stream = stream
    partial_class.stream_kwargs = stream_kwargs


# Results are stored as a plain dict that says where their chunks are. It is converted outside
# the XCom backend, since a custom one need not know how to store any class of ours.


def _read_results(backend: Any) -> None:
    deserialize = backend.deserialize_value

    @functools.wraps(deserialize)
    def deserialize_value(result: Any) -> Any:
        value = deserialize(result)
        # Stock Airflow's API server calls this too, and could not fetch the chunks.
        if type(value) is dict and MARKER in value and len(value) == 1 and _is_in_task():
            from turbofan.stream.storage.results import from_reference

            prepare()
            return from_reference(value[MARKER])
        return value

    backend.deserialize_value = staticmethod(deserialize_value)


def _is_in_task() -> bool:
    return hasattr(sys.modules.get(_TASK_RUNNER), "SUPERVISOR_COMMS")


def _write_results(backend: Any) -> None:
    from turbofan.stream.storage.results import StoredSequence

    serialize = backend.serialize_value

    @functools.wraps(serialize)
    def serialize_value(value: Any, **owner: Any) -> Any:
        if isinstance(value, StoredSequence):
            # A task that passes results on gets a copy, which outlives a clear of the stream.
            value = {MARKER: value.reference()} if value.belongs_to(owner) else list(value)
        return serialize(value=value, **owner)

    backend.serialize_value = staticmethod(serialize_value)


def _join_shards(backend: Any) -> None:
    """`xcom_pull` of a sharded stream gives one sequence, and not one for each shard."""
    get_all, aget_all = backend.get_all, backend.aget_all

    def join(values: Any) -> Any:
        results = sys.modules.get("turbofan.stream.storage.results")
        return results.join_shards(values) if results and values else values

    async def aget_joined(**query: Any) -> Any:
        return join(await aget_all(**query))

    backend.get_all = staticmethod(lambda **query: join(get_all(**query)))
    backend.aget_all = staticmethod(aget_joined)


def _resolve_arguments(module: Any) -> None:
    from turbofan.stream.run.inputs import refuse_gaps

    resolve_plain, resolve_zip = module.PlainXComArg.resolve, module.ZipXComArg.resolve

    @functools.wraps(resolve_plain)
    def resolve_shards(self: Any, context: Any) -> Any:
        """Shards have map indexes, though their operator is not a mapped one."""
        task = self.operator
        if on_turbofan() and hasattr(task, "stream_options"):
            is_alone = task.get_closest_mapped_task_group() is None
            joined = context["ti"].xcom_pull(task.task_id, key=self.key) if is_alone else None
            if joined is not None:
                return joined
        return resolve_plain(self, context)

    @functools.wraps(resolve_zip)
    def resolve_without_gaps(self: Any, context: Any) -> Any:
        """Airflow zips by position, which failed and skipped items would shift."""
        zipped = resolve_zip(self, context)
        refuse_gaps(zipped)
        return zipped

    module.PlainXComArg.resolve = resolve_shards
    module.ZipXComArg.resolve = resolve_without_gaps


def _keep_chunks_between_tries(task_runner: Any) -> None:
    """Stock Airflow deletes a task's XComs as each try starts, a stream's results included."""
    run = task_runner._run_task_and_map_outcome

    @functools.wraps(run)
    def run_keeping_chunks(ti: Any, *args: Any, **kwargs: Any) -> Any:
        if hasattr(ti.task, "stream_options"):
            from turbofan.stream.storage.checkpoints import spare_chunks

            grant = ti._ti_context_from_server
            grant.xcom_keys_to_clear = spare_chunks(ti.id, grant.xcom_keys_to_clear or [])
        return run(ti, *args, **kwargs)

    task_runner._run_task_and_map_outcome = run_keeping_chunks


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
    modules: list[Any] = [
        importlib.import_module("airflow.sdk.definitions._internal.contextmanager"),
        importlib.import_module("airflow.sdk.execution_time.context"),
    ]
    shared = modules[0]._CURRENT_CONTEXT
    stack = _ContextStack(lambda: own_stack() or shared)
    for module in modules:
        module._CURRENT_CONTEXT = stack
    try:
        yield
    finally:
        for module in modules:
            module._CURRENT_CONTEXT = shared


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
