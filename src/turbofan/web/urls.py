"""The addresses of pages. They have Airflow's shapes, which `ti.log_url` relies on.

Routes are written without the path of `[api] base_url`. Every address that a browser is given
comes from `page`, which puts that prefix in front.
"""

from contextvars import ContextVar
from typing import Any, Protocol
from urllib.parse import quote, unquote, urlencode, urlsplit

from starlette.convertors import Convertor, register_url_convertor

from turbofan.settings import AirflowConfig

PREFIX: ContextVar[str] = ContextVar("prefix", default="")
"""That of the site which is answering this request."""


class _Name(Convertor[str]):
    """A path segment. Pages are routed by their undecoded path, so an id may hold a slash."""

    regex = "[^/]+"

    def convert(self, value: str) -> str:
        return unquote(value)

    def to_string(self, value: str) -> str:
        return segment(value)


register_url_convertor("name", _Name())

DAG = "/dags/{dag_id:name}"
RUN = DAG + "/runs/{run_id:name}"
TASK = RUN + "/tasks/{task_id:name}"


class OfRun(Protocol):
    @property
    def dag_id(self) -> str: ...
    @property
    def run_id(self) -> str: ...


class OfTask(OfRun, Protocol):
    @property
    def task_id(self) -> str | None: ...
    @property
    def map_index(self) -> int: ...


def segment(text: object) -> str:
    return quote(str(text), safe=":+")


def prefix_in(config: AirflowConfig) -> str:
    """Encoded, and without a slash at its end."""
    names = urlsplit(config.get("api", "base_url")).path.split("/")
    return "".join(f"/{segment(unquote(name))}" for name in names if name)


def page(*segments: object, **query: Any) -> str:
    """A query value that is `None` or empty is left out."""
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    search = f"?{urlencode(given, doseq=True)}" if given else ""
    return PREFIX.get() + "/" + "/".join(map(segment, segments)) + search


def dag(dag_id: str, *more: object, **query: Any) -> str:
    return page("dags", dag_id, *more, **query)


def run(of: OfRun, *more: object, **query: Any) -> str:
    return dag(of.dag_id, "runs", of.run_id, *more, **query)


def task(of: OfTask, *more: object, **query: Any) -> str:
    """A task instance or, for a reference without a task, its run."""
    if of.task_id is None:
        return run(of, *more, **query)
    index = ("mapped", of.map_index) if of.map_index >= 0 else ()
    return run(of, "tasks", of.task_id, *index, *more, **query)


def action(of: OfTask, name: str, **query: Any) -> str:
    """The form that clears or marks a run, a task or one instance of a mapped task."""
    index = of.map_index if of.map_index >= 0 else None
    return run(of, name, task=of.task_id, map_index=index, **query)


class OfTry(OfTask, Protocol):
    @property
    def try_number(self) -> int: ...


def answer(of: OfTry) -> str:
    """The form for the question that a try has asked."""
    query = {"map_index": of.map_index, "try_number": of.try_number}
    return run(of, "tasks", of.task_id, "required_actions", **query)


def pool(name: str) -> str:
    return page("pool_usage", name=name)
