"""S3 and SQS on loopback, played by moto."""

import threading

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

KEY, SECRET, REGION = "testing", "the-secret-of-aws", "us-east-1"


class Aws:
    def __init__(self):
        self.refused_methods = ()
        """Requests with these are answered with 403."""
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_DEFAULT_REGION": REGION,
            "NO_PROXY": "127.0.0.1",
        }
        """Keeps a process from looking for AWS anywhere else. It holds no credentials."""

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def client(self, service):
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        return boto3.client(service, REGION, endpoint_url=self.url, **keys)

    def _answer(self, environ, start_response):
        if environ["REQUEST_METHOD"] in self.refused_methods:
            start_response("403 Forbidden", [])
            return []
        return self._moto(environ, start_response)
