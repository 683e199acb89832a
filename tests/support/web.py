"""Uses the web UI: through a real browser, or with plain requests."""

import html
import re
from contextlib import contextmanager

import httpx
from playwright.sync_api import expect, sync_playwright

from tests.support.product import PASSWORD
from tests.support.waiting import require_program, wait_for
from turbofan.store.queries.dags import DAGS

PATIENCE_MS = 60_000
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
]


def serve_dags(product, source, *dag_ids):
    product.write("dags.py", source)
    server = product.serve()

    def all_served():
        with product.database.read() as connection:
            return DAGS.where(dag_id=dag_ids, is_stale=False).count(connection) == len(dag_ids)

    wait_for(all_served)
    return server


@contextmanager
def chromium():
    program = require_program("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


@contextmanager
def tab(browser, server, **options):
    """A page that fails the test if its console shows an error."""
    errors = []
    context = browser.new_context(base_url=server.url, reduced_motion="reduce", **options)
    context.set_default_timeout(PATIENCE_MS)
    context.on("console", lambda message: message.type == "error" and errors.append(message.text))
    context.on("weberror", lambda error: errors.append(str(error.error)))
    try:
        yield context.new_page()
        assert errors == []
    finally:
        context.close()


class Visitor:
    """A signed-in user whose browser runs no scripts."""

    def __init__(self, client, name="admin", password=PASSWORD):
        self.client = client
        self.login = client.post("/login", data={"username": name, "password": password})
        self.csrf = re.search(
            r'name="csrf" value="(\w+)"', self.get(self.login.headers.get("Location", "/dags"))
        )[1]

    @classmethod
    def of(cls, server, *credentials):
        return cls(httpx.Client(base_url=server.url, timeout=60, trust_env=False), *credentials)

    def get(self, path):
        reply = self.client.get(path, follow_redirects=True)
        assert reply.status_code == 200, (path, reply.text[-1500:])
        return reply.text

    def fields(self, path):
        """What a browser would send if the form on this page were left alone."""
        page = self.get(path)
        sheet = page[page.index('<form class="sheet"') :]
        areas = re.findall(r'<textarea[^>]* name="([^"]+)"[^>]*>\n?(.*?)</textarea>', sheet, re.S)
        inputs = (
            (re.search(r' name="([^"]+)"', tag)[1], value[1])
            for tag in re.findall(r"<input[^>]*>", sheet)
            if (value := re.search(r' value="([^"]*)"', tag))
            and ('type="radio"' not in tag or " checked" in tag)
        )
        return {name: html.unescape(value) for name, value in (*inputs, *areas)}

    def post(self, path, **fields):
        return self.client.post(path, data={"csrf": self.csrf, **fields})

    def submit(self, path, **fields):
        reply = self.post(path, **fields)
        assert reply.status_code == 303, re.findall(
            r'(?:wrong|alert|problem)"?>([^<]+)', reply.text
        )
        return reply.headers["Location"]
