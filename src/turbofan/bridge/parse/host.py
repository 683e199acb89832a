"""A file host: parses one DAG file, and then forks its tasks or becomes one of them."""

import gc
import importlib
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from airflow import settings
from airflow.sdk import configuration
from airflow.sdk._shared.secrets_masker import redact
from airflow.sdk.definitions._internal.dag_parsing_context import _airflow_parsing_context_manager
from airflow.sdk.listener import get_listener_manager
from airflow.sdk.plugins_manager import integrate_macros_plugins

from turbofan.bridge.parse import randomness
from turbofan.bridge.parse.describe import LoadedFile, describe, load_file
from turbofan.bridge.parse.origins import Origin
from turbofan.bridge.parse.read_tracking import Watch
from turbofan.bridge.parse.sampler import Sampler
from turbofan.bridge.process import child, fork_server, memory
from turbofan.bridge.process.comms import COMMS
from turbofan.bridge.task import runner
from turbofan.procs import orphans
from turbofan.procs.environment import START_METHOD
from turbofan.protocol import control
from turbofan.protocol.dags import ParsedFile

_FORKS = os.environ.get(START_METHOD) == "fork"


def main() -> None:
    memory.OF_HOST.copy_ahead()
    order = child.receive()
    if isinstance(order, control.Preload):
        _become_seed(order.modules)
        child.set_title("host")
        memory.OF_HOST.copy_ahead()
        order = child.receive()
    if not isinstance(order, control.ParseFile):
        return
    loaded, report = parse(order)
    if report.can_fork and not report.unshared:
        memory.OF_HOST.note()
        _fork_on_demand()
        memory.OF_TASK.copy_ahead()
    randomness.stop_tracking()
    runner.serve(loaded, order, may_reuse=not report.unshared)


def parse(order: control.ParseFile) -> tuple[LoadedFile, control.Parsed]:
    """Run the file under watch, and tell the worker what came of it."""
    source, path = order.source, Path(order.root, order.source.file)
    child.set_title(f"host {source.file}")
    os.environ[orphans.WORKER_MARK] = order.worker_id
    timeout_s = max(float(settings.get_dagbag_import_timeout(str(path))), 0)
    began = time.monotonic()
    child.send(control.Parsing(began, timeout_s))

    def time_out(at: Origin) -> None:
        child.send(control.ParseTimedOut(timeout_s, at.file, at.line, sampler.slowest(_mask)))

    watch = Watch(order.root)
    ids = (order.key.dag_id, order.key.task_id or None) if order.key else ()
    environ = set(os.environ)
    with (
        Sampler(watch, timeout_s, time_out) as sampler,
        _airflow_parsing_context_manager(*ids),
        watch.active(),
    ):
        integrate_macros_plugins()
        get_listener_manager()
        loaded = load_file(path, order.root, source.bundle_name)
        runner.prepare(loaded)
        parse_ms = (time.monotonic() - began) * 1000
        file = describe(loaded, source) if order.describe else ParsedFile(source)
    # These name the task that the file was parsed for, and not the others that share the parse.
    for name in set(os.environ) - environ:
        if name.startswith("_AIRFLOW_PARSING_CONTEXT_"):
            del os.environ[name]
    if configuration._secrets_backend_cache:
        watch.cannot_check("asks a secrets backend")
    child.flush()
    COMMS.close()
    leftover = watch.leftover()
    unshared = watch.unchecked or (leftover and f"it leaves {leftover} behind")
    if not loaded.dags:
        unshared = unshared or "it made no DAG"
    report = control.Parsed(
        at=time.monotonic(),
        file=msgspec.structs.replace(file, parse_ms=parse_ms),
        reads=watch.reads,
        unchecked=watch.unchecked,
        unshared=unshared,
        can_fork=_FORKS,
        slowest=sampler.slowest(_mask),
        imports=tuple(watch.early_imports),
        imports_ms=sum(watch.import_times[name] for name in watch.early_imports) * 1000,
    )
    child.send(report)
    return loaded, report


def _mask(text: str) -> str:
    return str(redact(text))


def _become_seed(modules: tuple[str, ...]) -> None:
    """Import installed modules and fork hosts. Returns only in one of those."""
    child.set_title(f"seed {' '.join(modules[:3])}")
    watch = Watch()
    with watch.active():
        for module in modules:
            # The file's own import meets the same error.
            with suppress(Exception):
                importlib.import_module(module)
    COMMS.close()
    can_fork = not watch.leftover()
    child.send(control.Preloaded(can_fork))
    if not can_fork:
        raise SystemExit
    _fork_on_demand()


def _fork_on_demand() -> None:
    """Returns only in a child."""
    randomness.before_forks()
    # The collector writes to each object that it visits, which would copy the whole heap.
    gc.freeze()
    fork_server.serve()
    randomness.reseed()
