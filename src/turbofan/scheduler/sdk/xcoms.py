"""XComs. A task's return value also tells the core how long the maps over it are."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

import msgspec
from msgspec import Struct

from turbofan.core.graph import relatives
from turbofan.core.model import Instance
from turbofan.core.states import FINISHED
from turbofan.errors import Invalid
from turbofan.protocol.values import MAX_PARTS, PART_CHARS, LargeXCom, check_key, encode
from turbofan.protocol.work import InstanceKey
from turbofan.scheduler.sdk.registry import (
    Caller,
    Reply,
    answers,
    answers_anyone,
    missing,
    owner_of,
)
from turbofan.scheduler.sdk.xcom_cache import SMALL_BYTES, XComCache
from turbofan.scheduler.transaction import Transaction
from turbofan.store.tasks import taskdata, xcom_parts
from turbofan.store.tasks.history import find_run_pk
from turbofan.store.tasks.taskdata import Owner

RETURN_KEY = "return_value"
BATCH_BYTES = 1024 * 1024
MAX_PREFETCHED = 8
_OF_ITEM = ("key", "dag_id", "run_id", "task_id", "offset")


class _OfTask(Struct, kw_only=True):
    key: str
    dag_id: str
    run_id: str
    task_id: str
    in_parts: bool = False
    """Turbofan's own field. See `protocol.values`."""


class _OfInstance(_OfTask):
    map_index: int | None = None


class GetXCom(_OfInstance):
    include_prior_dates: bool = False


class SetXCom(_OfInstance):
    value: Any = None
    dag_result: bool = False
    mapped_length: int | None = None
    upload: str | None = None
    parts: int = 0
    """Turbofan's own fields, in place of a large value."""


class SetXComPart(_OfInstance, kw_only=True):
    """Turbofan's own request. See `protocol.values`."""

    upload: str
    number: int
    text: str


class GetXComPart(Struct):
    """Turbofan's own request. See `protocol.values`."""

    xcom: LargeXCom
    number: int


class DeleteXCom(_OfInstance):
    pass


class GetXComCount(_OfTask):
    pass


class GetXComSequenceItem(_OfTask):
    offset: int


class GetXComBatch(_OfTask):
    """Turbofan's own request. See `bridge.patches.sequences`."""

    offset: int
    limit: int


class GetXComsOfTask(_OfTask):
    """Turbofan's own request. See `bridge.patches.pulls`."""

    include_prior_dates: bool = False
    only_of_stream: bool = False


class RequireInput(Struct):
    """Turbofan's own request. See `bridge.patches.steering`."""

    task_id: str


class GetXComElement(_OfTask):
    """Turbofan's own request. See `bridge.patches.items`."""

    index: int


class GetXComSequenceSlice(_OfTask):
    start: int | None = None
    stop: int | None = None
    step: int | None = None
    include_prior_dates: bool = False


@answers_anyone(GetXCom, reads_runs=False)
def get_xcom(tx: Transaction, caller: Caller | None, request: GetXCom) -> Reply:
    index = _map_index(request)
    run = _run_to_read(tx, caller, request, index)
    value = run and taskdata.get_xcom(
        tx.connection, Owner(run, request.task_id, index), request.key, _in_parts(caller, request)
    )
    return {"type": "XComResult", "key": request.key, "value": value}


@answers_anyone(GetXComsOfTask, reads_runs=False)
def get_all(
    tx: Transaction, caller: Caller | None, request: GetXComsOfTask, *, cache: XComCache
) -> Reply:
    run = _run_to_read(tx, caller, request, None)
    if run is None or (
        request.only_of_stream
        and not taskdata.has_stream_progress(tx.connection, run, request.task_id)
    ):
        return {"type": "XComsOfTask", "values": [], "is_mapped": False}
    indexes = _indexes(tx, cache, run, request)
    values = _values(tx, caller, run, request, indexes)
    is_mapped = indexes[-1] >= 0 if indexes else _is_mapped(tx, caller, run, request.task_id)
    return {"type": "XComsOfTask", "values": values, "is_mapped": is_mapped}


@answers(RequireInput, reads_runs=False)
def require_input(tx: Transaction, caller: Caller, request: RequireInput) -> Reply:
    """Refuses if the caller's code takes the result of a task that its run did not wait for."""
    run = caller.run
    if caller.instance is None or run.spec.is_altered:
        return None
    if source := run.nodes.get(request.task_id):
        own = caller.instance.node.vertex
        if source.vertex in own.parents or source.vertex in relatives([own], upstream=True):
            return None
        if all(instance.state in FINISHED for instance in source.instances.values()):
            return None
    raise Invalid(
        f"Task '{caller.task_id}' takes the result of '{request.task_id}', which does not come "
        f"before it in run '{run.run_id}'. The DAG was edited after the run had got its graph. "
        "Once the run has ended, clear this task, which moves the run to the new graph."
    )


@answers(SetXCom, reads_runs=False)
def set_xcom(
    tx: Transaction, caller: Caller | None, request: SetXCom, *, cache: XComCache
) -> Reply:
    value = encode("XCom", request.key, request.value)
    _check_length(tx, request)
    owner, own = _owner_to_write(tx, caller, request)
    if request.upload:
        place = owner._asdict() | {"key": request.key}
        xcom_parts.publish(
            tx.connection, place, request.upload, request.parts, tx.now, request.dag_result
        )
    else:
        taskdata.put_xcom(tx.connection, owner, request.key, value, tx.now, request.dag_result)
    cache.forget(owner.run, owner.task_id, request.key)
    if request.key == RETURN_KEY and own:
        tx.engine.record_output(own, request.mapped_length)
    if request.key == RETURN_KEY and owner.map_index < 0 and not request.upload:
        cache.remember((owner.run, owner.task_id, RETURN_KEY), value)
    return None


@answers(SetXComPart, reads_runs=False)
def set_part(tx: Transaction, caller: Caller | None, request: SetXComPart) -> Reply:
    check_key("XCom", request.key)
    if not 0 <= request.number < MAX_PARTS or len(request.text) > PART_CHARS:
        raise Invalid(f"An XCom has at most {MAX_PARTS} parts of {PART_CHARS:,} characters.")
    place = _owner_to_write(tx, caller, request)[0]._asdict() | {"key": request.key}
    xcom_parts.put(tx.connection, place, request.upload, request.number, request.text)
    return None


@answers(GetXComPart, reads_runs=False)
def get_part(tx: Transaction, caller: Caller, request: GetXComPart) -> Reply:
    text = xcom_parts.read_part(tx.connection, request.xcom, request.number)
    return {"type": "XComPart", "text": text}


@answers(DeleteXCom, reads_runs=False)
def delete_xcom(tx: Transaction, caller: Caller, request: DeleteXCom, *, cache: XComCache) -> Reply:
    if owner := _owner(tx, caller, request):
        taskdata.delete_xcom(tx.connection, owner, request.key)
        cache.forget(owner.run, owner.task_id, request.key)
    return None


@answers_anyone(GetXComCount, reads_runs=False)
def get_count(
    tx: Transaction, caller: Caller | None, request: GetXComCount, *, cache: XComCache
) -> Reply:
    run = _run_pk(tx, caller, request)
    return {
        "type": "XComCountResponse",
        "len": len(_indexes(tx, cache, run, request)) if run else 0,
    }


@answers_anyone(GetXComSequenceItem, reads_runs=False)
def get_item(
    tx: Transaction, caller: Caller | None, request: GetXComSequenceItem, *, cache: XComCache
) -> Reply:
    if run := _run_pk(tx, caller, request):
        indexes = _indexes(tx, cache, run, request)
        if -len(indexes) <= request.offset < len(indexes):
            owner = Owner(run, request.task_id, indexes[request.offset])
            value = taskdata.get_xcom(tx.connection, owner, request.key, _in_parts(caller, request))
            return {"type": "XComSequenceIndexResult", "root": value}
    return missing("XCOM_NOT_FOUND", **{name: getattr(request, name) for name in _OF_ITEM})


@answers_anyone(GetXComSequenceSlice, reads_runs=False)
def get_slice(
    tx: Transaction, caller: Caller | None, request: GetXComSequenceSlice, *, cache: XComCache
) -> Reply:
    part = slice(request.start, request.stop, request.step or 1)
    run = _run_pk(tx, caller, request)
    if run is None:
        values = []
    elif request.include_prior_dates:
        values = taskdata.xcoms_up_to(
            tx.connection, request.dag_id, run, request.task_id, request.key
        )[part]
    else:
        indexes = _indexes(tx, cache, run, request)[part]
        values = _values(tx, caller, run, request, indexes)
        if part.step < 0:
            values.reverse()
    return {"type": "XComSequenceSliceResult", "root": values}


@answers_anyone(GetXComBatch, reads_runs=False)
def get_batch(
    tx: Transaction, caller: Caller | None, request: GetXComBatch, *, cache: XComCache
) -> Reply:
    values = []
    if run := _run_pk(tx, caller, request):
        indexes = _indexes(tx, cache, run, request)[request.offset : request.offset + request.limit]
        values = _values(tx, caller, run, request, indexes, BATCH_BYTES)
    return {"type": "XComBatch", "values": values}


@answers_anyone(GetXComElement, reads_runs=False)
def get_element(
    tx: Transaction, caller: Caller | None, request: GetXComElement, *, cache: XComCache
) -> Reply:
    run = _run_pk(tx, caller, request)
    items = cache.elements(tx.connection, run, request.task_id, request.key) if run else []
    return _element(items, items[request.index % len(items)] if items else msgspec.Raw(b"null"))


def prefetch(
    cache: XComCache, instance: Instance
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Requests that a task may well make for its arguments, with replies that are at hand."""
    run, vertex, index = instance.run, instance.node.vertex, instance.map_index
    for parent in vertex.parents[:MAX_PREFETCHED]:
        task_id = parent.spec.task_id
        name = (run.id, task_id, RETURN_KEY)
        asked = {"dag_id": run.dag_id, "run_id": run.run_id, "task_id": task_id, "key": RETURN_KEY}
        if parent in vertex.sources:
            items = cache.known_elements(name)
            if items and len(item := items[index % len(items)]) <= SMALL_BYTES:
                yield asked | {"type": "GetXComElement", "index": index}, _element(items, item)
        elif value := cache.known_value(name):
            yield (
                asked | {"type": "GetXCom", "map_index": None, "include_prior_dates": False},
                {"type": "XComResult", "key": RETURN_KEY, "value": msgspec.json.decode(value)},
            )


def _element(items: list[msgspec.Raw], item: msgspec.Raw) -> dict[str, Any]:
    return {"type": "XComElement", "length": len(items), "value": msgspec.json.decode(item)}


def _check_length(tx: Transaction, request: SetXCom) -> None:
    if request.mapped_length is None:
        return
    limit = tx.settings.airflow.integer("core", "max_map_length", 1024)
    if request.mapped_length > limit:
        raise Invalid(
            f"Task {request.task_id!r} returned {request.mapped_length:,} values to map over, and "
            f"[core] max_map_length is {limit:,}. Raise it, or use .stream() in place of .expand()."
        )


def _run_pk(tx: Transaction, caller: Caller | None, request: _OfTask) -> int | None:
    if caller and (request.dag_id, request.run_id) == (caller.run.dag_id, caller.run.run_id):
        return caller.run.id
    return find_run_pk(tx.connection, request.dag_id, request.run_id)


def _run_to_read(
    tx: Transaction, caller: Caller | None, request: GetXCom | GetXComsOfTask, index: int | None
) -> int | None:
    """The run that is named, or with `include_prior_dates` the latest one that has the XCom."""
    run = _run_pk(tx, caller, request)
    if not request.include_prior_dates:
        return run
    task_id, key = request.task_id, request.key
    indexes = taskdata.xcom_indexes(tx.connection, run, task_id, key) if run else ()
    if indexes and (index is None or index in indexes):
        return run
    # Unless told otherwise the SDK names the caller's run id, which another DAG may not have.
    up_to = caller.run.id if caller and caller.run.run_id == request.run_id else run
    if up_to is None:
        return None
    earlier = taskdata.latest_run_with_xcom(
        tx.connection, request.dag_id, task_id, key, index, up_to
    )
    return earlier or run


def _is_mapped(tx: Transaction, caller: Caller | None, run: int, task_id: str) -> bool:
    if caller and caller.run.id == run and (node := caller.run.nodes.get(task_id)):
        spec = node.vertex.spec
        return spec.length is not None and bool(spec.mapped_group or not spec.stream)
    return taskdata.has_map_indexes(tx.connection, run, task_id)


def _owner(tx: Transaction, caller: Caller | None, request: _OfInstance) -> Owner | None:
    run = _run_pk(tx, caller, request)
    return None if run is None else Owner(run, request.task_id, _map_index(request))


def _owner_to_write(
    tx: Transaction, caller: Caller | None, request: _OfInstance
) -> tuple[Owner, Instance | None]:
    """With the caller's instance, if that is the owner."""
    key = InstanceKey(request.dag_id, request.run_id, request.task_id, _map_index(request))
    if caller and caller.instance is not None and key == _key_of(caller):
        return owner_of(caller), caller.instance
    return taskdata.get_owner(tx.connection, key), None


def _in_parts(caller: Caller | None, request: _OfTask) -> bool:
    """Not for a parse, whose replies are compared, or where secrets are sought in the value."""
    return bool(request.in_parts and caller and not getattr(request, "include_prior_dates", False))


def _values(
    tx: Transaction,
    caller: Caller | None,
    run: int,
    request: _OfTask,
    indexes: Sequence[int],
    enough_bytes: float = inf,
) -> list[Any]:
    task_id, key, in_parts = request.task_id, request.key, _in_parts(caller, request)
    return taskdata.xcoms_at(tx.connection, run, task_id, key, indexes, enough_bytes, in_parts)


def _key_of(caller: Caller) -> InstanceKey:
    return InstanceKey(caller.run.dag_id, caller.run.run_id, caller.task_id, caller.map_index)


def _map_index(request: _OfInstance) -> int:
    return -1 if request.map_index is None else max(request.map_index, -1)


def _indexes(tx: Transaction, cache: XComCache, run: int, request: _OfTask) -> Sequence[int]:
    return cache.indexes(tx.connection, run, request.task_id, request.key)
