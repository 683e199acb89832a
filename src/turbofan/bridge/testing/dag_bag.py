"""The methods that make a `DagBag` find, load and refuse what the engine does."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import DAG
from airflow.sdk.listener import get_listener_manager
from airflow.sdk.plugins_manager import integrate_macros_plugins

from turbofan.bridge.parse.describe import describe, load_file
from turbofan.core.spec import DagSource
from turbofan.errors import NotFound
from turbofan.processor.discovery import find_dag_files
from turbofan.protocol.dags import Problem
from turbofan.settings import AirflowConfig, Settings, use_dags_at

BUNDLE = "local"
ROOT = "_turbofan_root"
"""On a DAG that has passed the cluster policies: the folder of its bundle."""


def collect_dags(
    self: Any, dag_folder: Any = None, only_if_updated: bool = True, safe_mode: bool | None = None
) -> None:
    from airflow.dag_processing.dagbag import FileLoadStat

    path = Path(os.path.abspath(dag_folder or self.dag_folder))
    self.dagbag_stats = []
    for file in files_at(path, safe_mode):
        began = time.monotonic()
        dags = self.process_file(str(file), only_if_updated)
        stat = FileLoadStat(
            file=os.path.relpath(file, path if path.is_dir() else path.parent),
            duration=timedelta(seconds=time.monotonic() - began),
            dag_num=len(dags),
            task_num=sum(len(dag.tasks) for dag in dags),
            dags=str([dag.dag_id for dag in dags]),
            warning_num=0,
            bundle_path=self.bundle_path,
            bundle_name=self.bundle_name,
        )
        self.dagbag_stats.append(stat)
    self.dagbag_stats.sort(key=lambda stat: stat.duration, reverse=True)


def process_file(
    self: Any, filepath: Any, only_if_updated: bool = True, safe_mode: bool = True
) -> list[DAG]:
    if filepath is None or not os.path.isfile(filepath):
        return []
    path = Path(os.path.abspath(filepath))
    name, changed_at = str(path), datetime.fromtimestamp(path.stat().st_mtime)
    if only_if_updated and self.file_last_changed.get(name) == changed_at:
        return []
    self.file_last_changed[name] = changed_at
    with bundle_of(path, self.bundle_path or self.dag_folder) as root:
        loaded = load_file(path, root, self.bundle_name or BUNDLE)
        parsed = describe(loaded, source_of(path, root))
    errors, dags = list(map(in_words, parsed.problems)), []
    for dag in (loaded.dags[spec.dag_id] for spec in parsed.dags):
        vars(dag)[ROOT] = root
        if (first := self.dags.get(dag.dag_id, dag).fileloc) != dag.fileloc:
            errors.append(f"DAG {dag.dag_id!r} is also defined in {first}. Rename one of them.")
        else:
            self.dags[dag.dag_id] = dag
            dags.append(dag)
    key = os.path.relpath(path, self.bundle_path) if self.bundle_path else name
    self.import_errors.pop(key, None)
    if errors:
        self.import_errors[key] = "\n\n".join(errors)
    return dags


def get_dag(self: Any, dag_id: str, session: Any = None) -> Any:
    return self.dags.get(dag_id)


@contextmanager
def bundle_of(file: Path, folder: Path | str) -> Iterator[Path]:
    """The surroundings that `turbofan run FOLDER` gives a file. Yields the bundle's folder."""
    folder, setting = Path(os.path.abspath(folder)), "AIRFLOW__CORE__DAGS_FOLDER"
    before = os.environ.get(setting)
    use_dags_at(folder if file.is_relative_to(folder) else file)
    try:
        integrate_macros_plugins()
        get_listener_manager()
        config = AirflowConfig(os.environ)
        yield Path(os.path.abspath(config.get("core", "dags_folder") or config.home / "dags"))
    finally:
        os.environ.pop(setting, None)
        os.environ.update({} if before is None else {setting: before})


def source_of(file: Path, root: Path) -> DagSource:
    return DagSource(BUNDLE, os.path.relpath(file, root), root=str(root))


def in_words(problem: Problem) -> str:
    place = f"{problem.file}, line {problem.line}: " if problem.line else ""
    return f"{place}{problem.message}\n{problem.traceback}".rstrip()


def files_at(path: Path, safe_mode: bool | None) -> list[Path]:
    if not path.exists():
        # Airflow gives an empty bag, with which a test for import errors passes.
        raise NotFound(
            f"The DAG folder {path} does not exist. Give DagBag the path of your DAG files, or "
            "set AIRFLOW__CORE__DAGS_FOLDER."
        )
    if not path.is_dir():
        return [path]
    mode = {} if safe_mode is None else {"AIRFLOW__CORE__DAG_DISCOVERY_SAFE_MODE": str(safe_mode)}
    return [path / file for file in find_dag_files(path, Settings.load({**os.environ, **mode}))]
