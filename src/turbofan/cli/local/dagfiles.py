"""From a path to the DAG that the user means."""

import asyncio
import os
from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from msgspec.structs import replace

from turbofan.core.spec import DagSource, DagSpec
from turbofan.errors import Invalid, NotFound
from turbofan.processor.discovery import find_dag_files
from turbofan.protocol.dags import ParsedFile, Problem
from turbofan.settings import Settings
from turbofan.worker.worker import Worker

BUNDLE = "local"
MAX_NAMED = 10


@dataclass(frozen=True)
class DagFiles:
    path: Path
    files: tuple[ParsedFile, ...]

    @classmethod
    async def parse(cls, path: Path, settings: Settings, worker: Worker) -> "DagFiles":
        sources = _sources(path, settings)
        parses = await asyncio.gather(*(worker.parse(s, keep=len(sources) == 1) for s in sources))
        return cls(path, tuple(parse.file for parse in parses))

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
            _describe(problem, file.source)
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
        known = get_close_matches(dag_id, ids, n=1) or ids
        hint = f" Did you mean {_names(known, 'or')}?" if known else ""
        missing = f"{self.path} holds no DAG {dag_id!r}.{hint}"
        return NotFound("\n\n".join([missing, *self.problems()[:MAX_NAMED]]))


def _sources(path: Path, settings: Settings) -> list[DagSource]:
    path = Path(os.path.abspath(path))
    if path.is_dir():
        root, files = path, [path / file for file in find_dag_files(path, settings)]
    else:
        root, files = path.parent, [path]
    # Files in Airflow's DAG folder import their helpers from the top of it.
    configured = settings.airflow.get("core", "dags_folder") or settings.airflow.home / "dags"
    if root.is_relative_to(dags_folder := os.path.abspath(configured)):
        root = Path(dags_folder)
    return [DagSource(BUNDLE, str(file.relative_to(root)), root=str(root)) for file in files]


def _describe(problem: Problem, source: DagSource) -> str:
    place = str(Path(source.root or "", problem.file or source.file))
    if problem.line:
        place += f", line {problem.line}"
    return f"{place}: {problem.message}\n{problem.traceback}".rstrip()


def _names(names: list[str], last: str = "and") -> str:
    if len(names) > MAX_NAMED:
        names = [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED} more"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else names[0]
