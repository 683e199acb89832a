"""The ids of a run's trace. Each process works them out alike, so none is stored or passed on."""

import hashlib
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from turbofan.protocol.telemetry import Traced


def sampler() -> Any:
    """`None` unless `[traces] otel_on` is set."""
    return getattr(trace.get_tracer_provider(), "sampler", None)


def ids_of(traced: Traced) -> SpanContext:
    run = (traced.dag_id, traced.run_id, traced.run_after.timestamp(), traced.clear_number)
    trace_id = _number(run, 16)
    span_id = _number((run, traced.task_id, traced.map_index, traced.try_number), 8)
    names = {"airflow.dag_id": traced.dag_id, "airflow.dag_run.run_id": traced.run_id}
    choice = sampler().should_sample(Context(), trace_id, "dag_run", attributes=names)
    flags = TraceFlags(TraceFlags.SAMPLED if choice.decision.is_sampled() else TraceFlags.DEFAULT)
    return SpanContext(trace_id, span_id, is_remote=True, trace_flags=flags)


def context_below(traced: Traced) -> Context:
    return trace.set_span_in_context(NonRecordingSpan(ids_of(traced)), Context())


def carrier_of(traced: Traced) -> dict[str, str]:
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, context_below(traced))
    return carrier


def _number(facts: tuple[object, ...], size: int) -> int:
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=size).digest())
