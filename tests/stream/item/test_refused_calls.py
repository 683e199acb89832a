"""The errors of real clients, from a server on loopback that answers as its path says."""

import asyncio
import threading
import time
import urllib.request
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx
import pytest
import requests
from kiota_abstractions.api_error import APIError

from turbofan.stream.item.refusals import RefusedCall, refusal_in


class Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        _, status, after = self.path.partition("?")[0].split("/")
        self.send_response(int(status))
        if after:
            date = formatdate(time.time() + 100, usegmt=True)
            self.send_header("retry-after", date if after == "date" else after)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Answers) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def with_requests(url, retries=0):
    with requests.Session() as session:
        session.trust_env = False
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.get(url).raise_for_status()


def with_httpx(url):
    httpx.get(url, trust_env=False, verify=False).raise_for_status()


def with_urllib(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url)


def with_aiohttp(url):
    async def get():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.get(url)

    asyncio.run(get())


def wrapped_in_a_task_group(url):
    try:
        with_requests(url)
    except OSError as error:
        raise RuntimeError("the operator failed") from ExceptionGroup("several", [error])


def refusal_of(call, *args):
    with pytest.raises(Exception) as raised:
        call(*args)
    return refusal_in([raised.value])


@pytest.mark.parametrize(
    "client", [with_requests, with_httpx, with_urllib, with_aiohttp, wrapped_in_a_task_group]
)
def test_429_and_503_with_a_time_are_refusals_and_nothing_else_is(url, client):
    expected = {
        "429/7": RefusedCall(7),
        "429/": RefusedCall(None),
        "429/soon": RefusedCall(None),
        "429/nan": RefusedCall(None),
        "503/0.5": RefusedCall(0.5),
        "503/": None,
        "500/7": None,
    }
    assert {path: refusal_of(client, f"{url}/{path}") for path in expected} == expected
    assert 30 < refusal_of(client, f"{url}/429/date").pause_s <= 100


def test_a_client_that_has_used_up_its_own_retries_was_refused_too(url):
    retries = requests.adapters.Retry(1, status_forcelist=[429])
    assert refusal_of(with_requests, f"{url}/429/", retries) == RefusedCall(None)


def test_the_errors_of_graph_and_of_aws_are_known():
    graph = APIError("throttled", 429, {"Retry-After": "3"})
    assert refusal_in([graph]) == RefusedCall(3)
    for code, status, refused in (("Throttling", 400, RefusedCall(2)), ("AccessDenied", 403, None)):
        metadata = {"HTTPStatusCode": status, "HTTPHeaders": {"retry-after": "2"}}
        error = Exception()
        error.response = {"Error": {"Code": code}, "ResponseMetadata": metadata}  # as botocore's
        assert refusal_in([error]) == refused


def test_an_error_that_causes_itself_is_no_refusal():
    error = ValueError("429")
    error.__cause__ = error
    assert refusal_in([error]) is None
