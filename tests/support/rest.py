"""A REST client that checks each reply against Airflow's own OpenAPI document."""

import re
from functools import cache
from importlib.metadata import distribution

import httpx
import yaml
from jsonschema import Draft202012Validator

from tests.support.waiting import wait_for

DOCUMENT = "airflow/api_fastapi/core_api/openapi/v2-rest-api-generated.yaml"


@cache
def openapi():
    text = distribution("apache-airflow-core").locate_file(DOCUMENT).read_text()
    document = yaml.load(text, yaml.CSafeLoader)
    # No task instance can be exactly one of these two, since the second is a part of the first.
    cleared = document["components"]["schemas"]["ClearTaskInstanceCollectionResponse"]
    items = cleared["properties"]["task_instances"]["items"]
    items["allOf"] = items.pop("oneOf")
    return document


def operation_of(method, path):
    """A literal segment wins over a parameter, and only a last parameter may hold slashes."""
    paths = {t: methods for t, methods in openapi()["paths"].items() if method.lower() in methods}
    for last in ("[^/]+", ".+"):
        for template in sorted(paths, key=lambda t: (-t.count("/"), t.count("{"))):
            pattern = re.sub(r"\{\w+\}", "[^/]+", re.sub(r"\{\w+\}$", last, template))
            if re.fullmatch(pattern, path):
                return paths[template][method.lower()]
    return None


def check_reply(reply):
    request = reply.request
    if not request.url.path.startswith("/api/v2/") or reply.status_code == 204:
        return
    reply.read()
    assert reply.status_code != 500, reply.text
    if not reply.is_success:
        name = "HTTPValidationError" if reply.status_code == 422 else "HTTPExceptionResponse"
        schema = {"$ref": f"#/components/schemas/{name}", "required": ["detail"]}
    else:
        documented = operation_of(request.method, request.url.path)["responses"]
        media_type = reply.headers["content-type"].partition(";")[0]
        schema = documented[str(reply.status_code)]["content"][media_type]["schema"]
        if media_type != "application/json":
            return
    Draft202012Validator(
        {**schema, "components": openapi()["components"]},
        format_checker=Draft202012Validator.FORMAT_CHECKER,
    ).validate(reply.json())


class Rest:
    """A path without a leading slash is under /api/v2/. Other keywords go into the query."""

    def __init__(self, url, token=None):
        self.http = httpx.Client(
            base_url=url,
            timeout=60,
            trust_env=False,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            event_hooks={"response": [check_reply]},
        )

    @classmethod
    def log_in(cls, url, username, password):
        reply = cls(url).post("/auth/token", {"username": username, "password": password}, 201)
        return cls(url, reply["access_token"])

    def call(self, method, path, body=None, status=200, **query):
        path = path if path.startswith("/") else f"/api/v2/{path}"
        reply = self.http.request(method, path, json=body, params=query)
        assert reply.status_code == status, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def get(self, path, status=200, **query):
        return self.call("GET", path, None, status, **query)

    def post(self, path, body, status=200, **query):
        return self.call("POST", path, body, status, **query)

    def patch(self, path, body, status=200, **query):
        return self.call("PATCH", path, body, status, **query)

    def delete(self, path, status=204, **query):
        return self.call("DELETE", path, None, status, **query)

    def column(self, path, field, **query):
        """One field of each item of a list."""
        (items,) = (value for value in self.get(path, **query).values() if isinstance(value, list))
        return [item[field] for item in items]

    def trigger(self, dag_id, run_id, **body):
        """Returns the run's path."""
        self.post(f"dags/{dag_id}/dagRuns", {"logical_date": None, "dag_run_id": run_id, **body})
        return f"dags/{dag_id}/dagRuns/{run_id}"

    def wait(self, path, state="success"):
        wait_for(lambda: self.get(path)["state"] == state, what=f"{path} to be {state}")
        return path

    def states(self, run):
        found = self.get(f"{run}/taskInstances")["task_instances"]
        return {instance["task_id"]: instance["state"] for instance in found}
