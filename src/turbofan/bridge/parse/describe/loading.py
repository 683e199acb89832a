"""Running a DAG file, and collecting the DAGs that it made."""

import importlib
import importlib.util
import os
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType

from airflow.configuration import conf
from airflow.exceptions import AirflowClusterPolicySkipDag
from airflow.sdk import DAG
from airflow.utils.file import get_unique_dag_module_name, might_contain_dag

from turbofan.bridge import patches
from turbofan.bridge.parse import origins
from turbofan.bridge.parse.describe import dialects, graph, policies
from turbofan.bridge.parse.describe.problems import Refused, explain
from turbofan.bridge.patches.airflow2 import schedules
from turbofan.bridge.patches.dags import origin_of
from turbofan.bridge.sdk import DagContext
from turbofan.protocol.dags import Problem


@dataclass
class LoadedFile:
    path: Path
    root: Path
    dags: dict[str, DAG] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    code: str = ""


def load_file(path: Path | str, bundle_root: Path | str, bundle_name: str) -> LoadedFile:
    """Never raises for a fault of the file's, and sets no time limit: the worker does."""
    patches.apply()
    loaded = LoadedFile(Path(bundle_root, path), Path(bundle_root))
    _make_importable(str(bundle_root))
    found: list[tuple[DAG, ModuleType]] = []
    try:
        is_zip = loaded.path.suffix.lower() == ".zip"
        for name, file, source in _zip_members(loaded) if is_zip else _single_module(loaded):
            try:
                with dialects.deciding(source):
                    found += _run(name, file, is_zip)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                loaded.problems.append(explain(error, file))
    except Exception as error:
        loaded.problems.append(explain(error, str(loaded.path)))
    for dag, module in found:
        schedules.apply_defaults(dag)
        dag.fileloc = str(module.__file__)
        dag.relative_fileloc = os.path.relpath(dag.fileloc, loaded.root)
    for dag in _without_duplicates([dag for dag, _ in found], loaded.problems):
        admit(dag, loaded)
    return loaded


def _single_module(loaded: LoadedFile) -> Iterator[tuple[str, str, str]]:
    file = str(loaded.path)
    source = loaded.path.read_bytes()
    loaded.code = _text(source, loaded.path.name)
    # Discovery applies the default test itself, but cannot run the team's own.
    if _has_own_dag_test() and not might_contain_dag(file, _safe_mode()):
        return
    yield get_unique_dag_module_name(file), file, loaded.code


def _zip_members(loaded: LoadedFile) -> Iterator[tuple[str, str, str]]:
    sys.path.insert(0, str(loaded.path))
    with zipfile.ZipFile(loaded.path) as archive:
        for name in sorted(archive.namelist()):
            stem, suffix = os.path.splitext(name)
            if "/" in name or suffix not in (".py", ".pyc"):
                continue
            if might_contain_dag(name, _safe_mode(), archive):
                source = _text(archive.read(name), name) if suffix == ".py" else ""
                loaded.code += source and f"# {name}\n{source}\n"
                yield stem, str(loaded.path / name), source


def _text(source: bytes, name: str) -> str:
    with suppress(SyntaxError, UnicodeDecodeError):
        if b"\0" not in source:
            return importlib.util.decode_source(source)
    raise Refused(
        f"{name} is not text in UTF-8 or in an encoding that it declares. Save it as UTF-8."
    )


def _safe_mode() -> bool:
    return bool(conf.getboolean("core", "dag_discovery_safe_mode"))


@cache
def _has_own_dag_test() -> bool:
    return not conf.get("core", "might_contain_dag_callable").startswith("airflow.utils.file.")


def _run(name: str, file: str, is_zip: bool) -> list[tuple[DAG, ModuleType]]:
    sys.modules.pop(name, None)
    DagContext.autoregistered_dags.clear()
    DagContext.current_autoregister_module_name = name
    try:
        if is_zip:
            module = importlib.import_module(name)
        else:
            loader = _FreshLoader(name, file)
            spec = importlib.util.spec_from_file_location(name, file, loader=loader)
            assert spec is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            loader.exec_module(module)
        named = [value for value in vars(module).values() if issubclass(type(value), DAG)]
        return [(dag, module) for dag in named] + list(DagContext.autoregistered_dags)
    finally:
        DagContext.current_autoregister_module_name = None
        DagContext.autoregistered_dags.clear()


class _FreshLoader(machinery.SourceFileLoader):
    """Uses no cached bytecode, which misses an edit within the same second and of the same size."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


@cache
def _make_importable(root: str) -> None:
    """Put the bundle on the path, for its helper modules."""

    def find_in_bundle(folder: str) -> machinery.FileFinder:
        inside = Path(folder).is_relative_to(root) and origins.is_users(folder + os.sep)
        if not (inside and os.path.isdir(folder)):
            raise ImportError(folder)
        return machinery.FileFinder(
            folder,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_FreshLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )

    sys.path_hooks.insert(0, find_in_bundle)
    sys.path_importer_cache.pop(root, None)
    if root not in sys.path:
        sys.path.append(root)


def _without_duplicates(dags: list[DAG], problems: list[Problem]) -> Iterator[DAG]:
    """Calling a `@dag` function twice makes equal DAGs, which count as one."""
    by_id: dict[str, list[DAG]] = {}
    for dag in sorted(dags, key=lambda dag: (dag.dag_id, origin_of(dag).line or 0)):
        same_id = by_id.setdefault(dag.dag_id, [])
        if dag not in same_id:
            same_id.append(dag)
    for dag_id, (first, *others) in by_id.items():
        if not others:
            yield first
            continue
        message = (
            f"Two different DAGs in this file have the id {dag_id!r}; the first is made at "
            f"line {origin_of(first).line}. Give each its own dag_id."
        )
        problems.append(Problem(message, *origin_of(others[0]), dag_id=dag_id))


def admit(dag: DAG, loaded: LoadedFile) -> None:
    """Add the DAG to the file's, or else the reason why it cannot run."""
    try:
        graph.topological_order(dag)
        dag.validate()
        dag.resolve_template_files()
        policies.apply_to(dag)
    except AirflowClusterPolicySkipDag:
        return
    except Exception as error:
        loaded.problems.append(explain(error, dag.fileloc, dag))
    else:
        loaded.dags[dag.dag_id] = dag
