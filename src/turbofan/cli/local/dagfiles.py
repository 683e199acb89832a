"""From a path to the DAG that the user means."""

import os
from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from turbofan.cli.local.session import Session
from turbofan.core.spec import DagSource, DagSpec
from turbofan.errors import Invalid, NotFound
from turbofan.processor.discovery import find_dag_files
from turbofan.protocol.dags import ParsedFile, Problem

BUNDLE = "local"
MAX_NAMED = 10


class DagOrigin(Protocol):
    async def locate(self, session: Session) -> tuple[str, list[DagSource]]:
        """The place in words, and the files there that may hold DAGs."""


@dataclass(frozen=True)
class AtPath:
    path: Path

    async def locate(self, session: Session) -> tuple[str, list[DagSource]]:
        path, airflow = Path(os.path.abspath(self.path)), session.settings.airflow
        if path.is_dir():
            root, files = path, [path / file for file in find_dag_files(path, session.settings)]
        else:
            root, files = path.parent, [path]
        # Files in Airflow's DAG folder import their helpers from the top of it.
        dags_folder = os.path.abspath(airflow.get("core", "dags_folder") or airflow.home / "dags")
        if root.is_relative_to(dags_folder):
            root = Path(dags_folder)
        sources = [DagSource(BUNDLE, str(f.relative_to(root)), root=str(root)) for f in files]
        return str(self.path), sources


@dataclass(frozen=True)
class AtSource:
    source: DagSource

    async def locate(self, session: Session) -> tuple[str, list[DagSource]]:
        return str(Path(self.source.root or "", self.source.file)), [self.source]


@dataclass(frozen=True)
class DagFiles:
    path: str
    files: tuple[ParsedFile, ...]

    @classmethod
    async def parse(cls, origin: DagOrigin, session: Session) -> "DagFiles":
        path, sources = await origin.locate(session)
        return cls(path, tuple(await session.parse(sources, keep=len(sources) == 1)))

    def choose(self, dag_id: str | None) -> DagSpec:
        found = [(f, dag) for f in self.files for dag in f.dags if dag_id in (None, dag.dag_id)]
        ids = sorted({dag.dag_id for file in self.files for dag in file.dags})
        problems = self.problems()
        if dag_id is None and len(ids) > 1:
            raise Invalid(
                f"{self.path} holds {len(ids)} DAGs: {_names(ids)}. "
                f"Name one: turbofan run {self.path} {ids[0]}"
            )
        if len(found) > 1:
            places = _names([file.source.file for file, _ in found])
            raise Invalid(f"DAG {found[0][1].dag_id!r} is defined in {places}. Rename all but one.")
        if found and (dag_id or not problems):
            return found[0][1]
        if found:
            # The DAG that failed to load may be the one that was meant.
            remedy = f"To run the DAG that did load: turbofan run {self.path} {ids[0]}"
            raise Invalid("\n\n".join([*problems[:MAX_NAMED], remedy]))
        raise self._nothing_found(dag_id, ids)

    def problems(self, dag_id: str | None = None) -> list[str]:
        return [
            describe(problem, file.source)
            for file in self.files
            for problem in file.problems
            if dag_id in (None, problem.dag_id)
        ]

    def unambiguous(self) -> tuple[ParsedFile, ...]:
        """The files, without the DAGs whose id two of them use."""
        uses = Counter(dag.dag_id for file in self.files for dag in file.dags)
        files = (
            replace(file, dags=tuple(dag for dag in file.dags if uses[dag.dag_id] == 1))
            for file in self.files
        )
        return tuple(file for file in files if file.dags)

    def _nothing_found(self, dag_id: str | None, ids: list[str]) -> Invalid | NotFound:
        if own := self.problems(dag_id):
            return Invalid("\n\n".join(own[:MAX_NAMED]))
        if dag_id is None:
            return NotFound(
                f"{self.path} holds no DAG. Define one at the top level of a .py file, "
                "with `with DAG(...)`, or call the function that has @dag."
            )
        missing = f"{self.path} holds no DAG {dag_id!r}.{_suggestion(dag_id, ids)}"
        return NotFound("\n\n".join([missing, *self.problems()[:MAX_NAMED]]))


def require_task(spec: DagSpec, task_id: str, map_index: int) -> None:
    tasks = {task.task_id: task for task in spec.tasks}
    if task_id not in tasks:
        hint = _suggestion(task_id, list(tasks))
        raise NotFound(f"DAG {spec.dag_id!r} has no task {task_id!r}.{hint}")
    if tasks[task_id].length is None and map_index >= 0:
        raise Invalid(f"Task {task_id!r} is not mapped. Leave out --map-index.")
    if tasks[task_id].length is not None and map_index < 0:
        raise Invalid(f"Task {task_id!r} is mapped. Choose an instance with --map-index.")


def describe(problem: Problem, source: DagSource) -> str:
    place = str(Path(source.root or "", problem.file or source.file))
    if problem.line:
        place += f", line {problem.line}"
    return f"{place}: {problem.message}\n{problem.traceback}".rstrip()


def _suggestion(name: str, known: list[str]) -> str:
    close = get_close_matches(name, known, n=1) or known
    return f" Did you mean {_names(close, 'or')}?" if close else ""


def _names(names: list[str], last: str = "and") -> str:
    if len(names) > MAX_NAMED:
        names = [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED} more"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else names[0]
