"""Receivers of metrics and spans, on loopback. Each has the `environ` that points at it."""

import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class _Serving:
    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class StatsdReceiver(_Serving, socketserver.UDPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.values = {}
        """For each name, its values with their types, such as `1|c`."""
        self.environ = {
            "AIRFLOW__METRICS__STATSD_ON": "True",
            "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
            "AIRFLOW__METRICS__STATSD_PORT": str(self.server_address[1]),
        }

    def finish_request(self, request, address):
        for line in request[0].decode().splitlines():
            name, _, value = line.partition(":")
            self.values.setdefault(name, []).append(value)


class _Export(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/traces":
            for source in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [s for scope in source.scope_spans for s in scope.spans]
        else:
            for source in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                self.server.metrics |= {m.name: m for s in source.scope_metrics for m in s.metrics}
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class OtlpReceiver(_Serving, ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Export)
        self.spans, self.metrics = [], {}
        self.environ = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_address[1]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_TRACES_EXPORTER": "otlp_proto_http",
            "OTEL_BSP_SCHEDULE_DELAY": "200",
            "OTEL_METRIC_EXPORT_INTERVAL": "500",
            "no_proxy": "127.0.0.1",
        }
