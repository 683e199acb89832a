"""A stream's input, as the arguments of the item at any index. It is read in chunks."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import structlog
from airflow.sdk import XComArg
from airflow.sdk.definitions.xcom_arg import (
    ConcatXComArg,
    MapXComArg,
    PlainXComArg,
    ZipXComArg,
)
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSkipException,
)
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

from turbofan.bridge import sdk
from turbofan.bridge.sdk import ConcatResult, MapResult, ResolveMixin, ZipResult
from turbofan.stream.arguments import Resolved, Resolver, substitute
from turbofan.stream.inputs.batches import Batches, BatchXComArg
from turbofan.stream.inputs.following import EndOfInput, Follower
from turbofan.stream.storage.blocks import UNKNOWN_TOTAL
from turbofan.stream.storage.checkpoints import LateItems
from turbofan.stream.storage.chunks import reading
from turbofan.stream.storage.digests import describe, digest
from turbofan.stream.storage.results import ResultsAsInput, StoredSequence, StreamResults

MAPPED_RESULTS_PER_READ = 128

_EARLY_RULES = ("always", "one_success", "one_failed", "one_done")
_ENDED = ["success", "failed", "skipped", "upstream_failed", "removed"]

log = structlog.get_logger(logger_name="task")


@dataclass(frozen=True)
class Inputs:
    total: int
    """`UNKNOWN_TOTAL` while an eager stream's input is still being made."""
    arguments_at: Callable[[int], dict[str, Any]]
    sequences: Sequence[Sequence[Any]]
    """What the arguments are taken from."""
    verbatim: frozenset[str] = frozenset()
    """The arguments that come from tasks, which `expand()` does not render."""


@dataclass
class Reader:
    """Opens the parts of one stream's input."""

    context: Any
    keeps_indexes: bool
    late: Mapping[int, LateItems] | None
    """The notes of earlier tries on each `.batch()`. `None` for a shard, which sees only a part."""
    eager_input: str | None
    batches: list[Batches] = field(default_factory=list)
    follower: Follower | None = None

    def late_items(self) -> dict[int, LateItems]:
        return {
            n: each.late for n, each in enumerate(self.batches) if each.late and each.late.missed
        }

    @property
    def is_growing(self) -> bool:
        return self.follower is not None and self.follower.whole is None

    def open(self, value: Any, name: str, dict_as_keys: bool = False, zipped: bool = False) -> Any:
        if isinstance(value, MapXComArg):
            return MapResult(self.open(value.arg, name, zipped=zipped), value.callables)
        if isinstance(value, BatchXComArg):
            values, number = self.open(value.arg, name, zipped=zipped), len(self.batches)
            late = None if self.late is None else self.late.get(number, LateItems())
            self.batches.append(Batches(values, value.size, late))
            return self.batches[-1]
        if isinstance(value, ConcatXComArg):
            return ConcatResult([self.open(each, name, True, zipped) for each in value.args])
        if isinstance(value, ZipXComArg):
            sides = [self.open(each, name, zipped=True) for each in value.args]
            refuse_gaps(result := ZipResult(sides, fillvalue=value.fillvalue))
            return result

        def whole() -> Any:
            values = _resolve(value, self.context, name, dict_as_keys)
            if type(values) is StreamResults and self.keeps_indexes and not zipped:
                as_input = ResultsAsInput(values.manifests)
                return values if len(as_input) == len(values) else as_input
            return values

        if self.eager_input and self.follower is None:  # it is the first to be opened
            self.follower = Follower(self.eager_input, whole)
            return self.follower if self.is_growing else self.follower.whole
        return whole()


@dataclass(frozen=True)
class CrossProduct:
    """The input of `.stream()`. The last argument changes fastest."""

    arguments: dict[str, Any]

    @property
    def values(self) -> list[Any]:
        return list(self.arguments.values())

    def open(self, reader: Reader) -> Inputs:
        resolve = Resolver(reader.context)
        verbatim = frozenset(n for n, v in self.arguments.items() if isinstance(v, ResolveMixin))
        sequences = {name: reader.open(value, name) for name, value in self.arguments.items()}
        lengths = [
            UNKNOWN_TOTAL if reader.is_growing and not at else len(sequence)
            for at, sequence in enumerate(sequences.values())
        ]
        columns = [
            (name, sequence, math.prod(lengths[at + 1 :]), lengths[at], name in verbatim)
            for at, (name, sequence) in enumerate(sequences.items())
        ]

        def arguments_at(index: int) -> dict[str, Any]:
            arguments = {}
            for name, sequence, stride, length, from_task in columns:
                try:
                    value = sequence[index // stride % length]
                except EndOfInput as end:
                    raise EndOfInput(end.length * stride) from None
                arguments[name] = value if from_task else resolve(value)
            return arguments

        total = min(math.prod(lengths), UNKNOWN_TOTAL)
        return Inputs(total, arguments_at, list(sequences.values()), verbatim)


@dataclass(frozen=True)
class KwargsList:
    """The input of `.stream_kwargs()`."""

    kwargs: Any
    strict: bool

    @property
    def values(self) -> list[Any]:
        return [self.kwargs]

    def open(self, reader: Reader) -> Inputs:
        context = reader.context
        resolve = Resolver(context)
        sequence = reader.open(self.kwargs, "stream_kwargs()")

        def arguments_at(index: int) -> dict[str, Any]:
            arguments = sequence[index]
            if isinstance(arguments, ResolveMixin):
                arguments = arguments.resolve(context)
            if not isinstance(arguments, Mapping) or not all(isinstance(k, str) for k in arguments):
                raise AirflowFailException(
                    "stream_kwargs() needs a dict of argument names for each item, and got "
                    f"{type(arguments).__name__} {arguments!r:.80}."
                )
            return {name: resolve(value) for name, value in arguments.items()}

        total = UNKNOWN_TOTAL if reader.is_growing else len(sequence)
        return Inputs(total, arguments_at, [sequence])


Source = CrossProduct | KwargsList


def digest_of_input(inputs: Inputs, fixed: Mapping[str, Any], context: Any) -> str:
    """Equal for shards that have the same items, and the same outputs of tasks in `partial()`.

    The other values in `partial()` are left out, since they may differ at each parse.
    """
    outputs: list[Any] = []

    def note(each: Any) -> None:
        if isinstance(each, Resolved) and isinstance(each.original, XComArg):
            outputs.append(each.value)

    def resolve(each: ResolveMixin) -> Any:
        try:
            return each.resolve(context)
        except Exception as error:  # which fails only the item that has this argument
            return type(error)

    substitute([value for _, value in sorted(fixed.items())], note)
    sources = [substitute(_sources(sequence), resolve) for sequence in inputs.sequences]
    return digest(describe([sources, outputs])).hex()


def _sources(sequence: Any) -> Any:
    """The values that a sequence is computed from. No `.map()` function is called for them."""
    if isinstance(sequence, MapResult):
        return _sources(sequence.value)
    if isinstance(sequence, Batches):
        return [sequence.size, _sources(sequence.values)]
    if isinstance(sequence, Follower):
        return _sources(sequence.whole)
    if isinstance(sequence, ResultsAsInput):
        return StreamResults(sequence.manifests)
    if isinstance(sequence, ZipResult | ConcatResult):
        return [_sources(each) for each in sequence.values]
    return list(sequence) if isinstance(sequence, _MappedResults) else sequence


def wait_for_tasks(tasks: Iterable[Any], ti: Any) -> None:
    """Some trigger rules start a stream while tasks that it needs still run. `expand()` waits."""
    if ti.task.trigger_rule not in _EARLY_RULES:
        return
    for task in tasks:
        group = task.get_closest_mapped_task_group()
        is_beside = group is not None and group is ti.task.get_closest_mapped_task_group()
        count = functools.partial(
            ti.get_ti_count,
            ti.dag_id,
            map_index=ti.map_index if is_beside else None,
            task_ids=[task.task_id],
            run_ids=[ti.run_id],
        )
        if count(states=_ENDED) < max(count(), 1):
            log.info(f"Waiting for task {task.task_id!r} to end")
            raise AirflowRescheduleException(datetime.now(UTC) + _pause(ti))


def _pause(ti: Any) -> timedelta:
    return timedelta(seconds=min(1 + sdk.run_context(ti).task_reschedule_count, 30))


def _resolve(value: Any, context: Any, name: str, dict_as_keys: bool) -> Any:
    if isinstance(value, PlainXComArg) and _is_in_other_mapped_group(value.operator, context["ti"]):
        return _MappedResults(LazyXComSequence(xcom_arg=value, ti=context["ti"]))

    resolved = value.resolve(context) if isinstance(value, ResolveMixin) else value
    if isinstance(resolved, LazyXComSequence):
        return _MappedResults(resolved)
    if isinstance(resolved, Mapping):
        return list(resolved if dict_as_keys else resolved.items())
    if isinstance(resolved, Sequence) and not isinstance(resolved, str | bytes | bytearray):
        return resolved

    origin = "its value is"
    if isinstance(value, PlainXComArg):
        task_id = value.operator.task_id
        if resolved is None and _was_skipped(task_id, context["ti"]):
            raise AirflowSkipException(f"Task {task_id!r}, which gives the input, was skipped.")
        origin = f"task {task_id!r} returned"
    got = "None" if resolved is None else f"a value of type {type(resolved).__name__}"
    raise AirflowFailException(
        f"Stream {context['ti'].task_id!r} needs a list or a dict for {name}, but {origin} {got}. "
        "Return a list, or yield the items."
    )


def _is_in_other_mapped_group(producer: Any, ti: Any) -> bool:
    """Then its results are the items, even if there is one, which the SDK would unwrap."""
    group = producer.get_closest_mapped_task_group()
    return group is not None and group is not ti.task.get_closest_mapped_task_group()


def _was_skipped(task_id: str, ti: Any) -> bool:
    return bool(
        ti.get_ti_count(ti.dag_id, task_ids=[task_id], run_ids=[ti.run_id], states=["skipped"])
    )


def refuse_gaps(sequence: Any) -> None:
    """Raise if a zip would pair values that belong to different items."""
    if isinstance(sequence, MapResult):
        refuse_gaps(sequence.value)
    elif isinstance(sequence, Batches):
        refuse_gaps(sequence.values)
    elif isinstance(sequence, ZipResult | ConcatResult):
        for each in sequence.values:
            refuse_gaps(each)
    elif isinstance(sequence, StoredSequence) and len(sequence) != sequence.total:
        raise AirflowFailException(
            f"Cannot zip the results of stream {sequence.task_id!r}: only {len(sequence):,} of its "
            f"{sequence.total:,} items have one, so values would be paired wrongly. Join them by "
            "index with results.items(), or return what you need from each item."
        )


class _MappedResults(Sequence[Any]):
    """The results of a mapped task, which the SDK would fetch one by one."""

    def __init__(self, results: LazyXComSequence[Any]) -> None:
        self._results = results
        self._length = len(results)
        self._start = 0
        self._values: Sequence[Any] = ()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if index >= self._length:
            raise IndexError(index)
        if not 0 <= index - self._start < len(self._values):
            with reading("the results of a mapped task"):
                self._values = self._results[index : index + MAPPED_RESULTS_PER_READ]
            self._start = index
        return self._values[index - self._start]
