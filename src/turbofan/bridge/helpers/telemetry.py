"""The process that gives the scheduler's measurements to Airflow's back ends."""

import socket
from contextlib import suppress
from datetime import timedelta
from multiprocessing.connection import Connection

import msgspec
from airflow.sdk.configuration import conf
from airflow.sdk.observability.metrics import stats_utils
from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context

from turbofan.bridge import sdk, traces
from turbofan.protocol.telemetry import Measurements, Metric, TraceSpan

_decode = msgspec.msgpack.Decoder(list[Measurements]).decode


def main(sock: socket.socket) -> None:
    sdk.initialize_stats(
        factory=stats_utils.get_stats_factory(),
        export_legacy_names=conf.getboolean("metrics", "legacy_names_on"),
    )
    with Connection(sock.detach()) as connection, suppress(EOFError, ConnectionError):
        while True:
            for measurements in _decode(connection.recv_bytes()):
                for metric in measurements.metrics:
                    _record(metric)
                for span in measurements.spans:
                    _export(span)
            connection.send_bytes(b"done")
    if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        flush()


def _record(metric: Metric) -> None:
    stats, tags = sdk.Stats, dict(metric.tags)
    if "pool_name" in tags:
        tags["pool_name"] = sdk.normalize_stat_name(tags["pool_name"], log_warning=False)
    match metric.kind:
        case "count":
            stats.incr(metric.name, int(metric.value), tags=tags)
        case "gauge":
            stats.gauge(metric.name, int(metric.value), tags=tags)
        case "seconds":
            stats.timing(metric.name, timedelta(seconds=metric.value), tags=tags)


def _export(span: TraceSpan) -> None:
    of = span.of
    ids = traces.ids_of(of)
    if not ids.trace_flags.sampled:
        return
    name, parent = f"dag_run.{of.dag_id}", Context()
    attributes: dict[str, str | int] = {
        "airflow.dag_id": of.dag_id,
        "airflow.dag_run.run_id": of.run_id,
        **span.attributes,
    }
    if of.task_id:
        name = f"task_run.{of.task_id}" + (f"[{of.map_index}]" if of.map_index >= 0 else "")
        parent = traces.context_below(replace(of, task_id="", map_index=-1, try_number=0))
        attributes |= {
            "airflow.task_id": of.task_id,
            "airflow.task_instance.try_number": of.try_number,
            "airflow.task_instance.map_index": of.map_index,
            "airflow.task_instance.state": span.state,
        }
    with sdk.override_span_ids(ids.trace_id, ids.span_id):
        made = trace.get_tracer("turbofan").start_span(
            name, parent, attributes=attributes, start_time=int(span.start.timestamp() * 1e9)
        )
    made.set_status(trace.StatusCode.OK if span.state == "success" else trace.StatusCode.ERROR)
    made.end(int(span.end.timestamp() * 1e9))
