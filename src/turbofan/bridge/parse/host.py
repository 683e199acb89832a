"""A file host: parses one DAG file, and then forks its tasks or becomes one of them.

The same process may first be told to be a seed, which imports public packages and forks hosts.
"""

import gc
import inspect
import os
import sys
import time
from pathlib import Path
from typing import NoReturn

import msgspec
import psutil
from airflow import settings
from airflow.sdk.listener import get_listener_manager
from airflow.sdk.plugins_manager import integrate_macros_plugins

from turbofan.bridge import sdk
from turbofan.bridge.parse import installed, preloading
from turbofan.bridge.parse.describe import LoadedFile, describe, load_file
from turbofan.bridge.parse.own_code import CodeLocation, OwnCode
from turbofan.bridge.parse.timeline import ParseTimeline
from turbofan.bridge.parse.watch import chance
from turbofan.bridge.parse.watch.hazards import SECRETS_BACKEND
from turbofan.bridge.parse.watch.watch import ParseWatch
from turbofan.bridge.process import child, fork_server, memory
from turbofan.bridge.process.comms import COMMS
from turbofan.bridge.task import runner
from turbofan.bridge.task.imports import TaskImports
from turbofan.procs import orphans
from turbofan.procs.environment import START_METHOD
from turbofan.protocol import control
from turbofan.protocol.dags import ParsedFile

_FORKS = os.environ.get(START_METHOD) == "fork"


def main() -> None:
    memory.OF_HOST.copy_ahead()
    order = child.receive()
    installed.catch_up()
    if isinstance(order, control.Preload):
        _become_seed(order.imports)
        child.set_title("host")
        memory.OF_HOST.copy_ahead()
        preloading.hide()
        order = child.receive()
    if not isinstance(order, control.ParseFile):
        return
    loaded, imports, report = parse(order)
    if report.can_fork and not report.unshared:
        memory.OF_HOST.note()
        _fork_on_demand()
        memory.OF_TASK.copy_ahead()
    runner.serve(loaded, imports, order, may_reuse=not report.unshared)


def parse(order: control.ParseFile) -> tuple[LoadedFile, TaskImports, control.Parsed]:
    """Run the file under watch, and tell the worker what came of it."""
    source, path = order.source, Path(order.root, order.source.file)
    child.set_title(f"host {source.file}")
    os.environ[orphans.WORKER_MARK] = order.worker_id
    timeout_s = max(float(settings.get_dagbag_import_timeout(str(path))), 0)
    own = OwnCode(order.root)
    timeline = ParseTimeline(own, _mask)
    child.send(control.Parsing(timeline.began, timeout_s))

    def time_out(place: CodeLocation | None) -> None:
        file, line = place.inner[:2] if place else (None, None)
        child.send(control.ParseTimedOut(timeout_s, file, line, timeline.spans()))

    hidden = preloading.Hidden(own, _give_up)
    watch = ParseWatch(own, timeline, hidden, order.suspects)
    ids = (order.key.dag_id, order.key.task_id or None) if order.key else ()
    environ = set(os.environ)
    with timeline.sampling(timeout_s, time_out), sdk.parsing_context(*ids), watch.active():
        integrate_macros_plugins()
        get_listener_manager()
        loaded = load_file(path, order.root, source.bundle_name)
        runner.prepare(loaded)
        hidden.end(is_repeatable := watch.is_repeatable)
        imports, parse_ms = tuple(watch.imports.items()), (time.monotonic() - timeline.began) * 1000
        file = describe(loaded, source) if order.describe else ParsedFile(source)
    # These name the task that the file was parsed for, and not the others that share the parse.
    for name in set(os.environ) - environ:
        if name.startswith(sdk.PARSING_CONTEXT_PREFIX):
            del os.environ[name]
    task_imports = TaskImports(own)
    unshared = _conclude(watch) or (None if loaded.dags else "it made no DAG")
    timeline.mark()
    report = control.Parsed(
        file=msgspec.structs.replace(file, parse_ms=parse_ms),
        spans=timeline.spans(),
        reads=watch.files.reads(),
        unchecked=watch.unchecked(),
        unshared=unshared,
        signs=tuple(watch.signs),
        can_fork=_FORKS,
        imports=imports,
        is_repeatable=is_repeatable,
        dag_count=len(loaded.dags),
    )
    child.send(report)
    return loaded, task_imports, report


def _conclude(watch: ParseWatch) -> str | None:
    """Make the process ready to be forked. Returns why it must not be, if so."""
    if sdk.secrets_backend_cache:
        watch.note(SECRETS_BACKEND, None)
    child.flush()
    COMMS.close()
    return watch.unshared()


def _give_up(fitting: int) -> NoReturn:
    child.send(control.SeedDoesNotFit(fitting))
    os._exit(0)


def _mask(text: str) -> str:
    return str(sdk.redact(text))


def _become_seed(imports: tuple[control.Import, ...]) -> None:
    """Import public packages and fork hosts. Returns only in one of those."""
    child.set_title(f"seed {' '.join(step.module for step in imports[-3:])}")
    own = OwnCode("")
    timeline = ParseTimeline(own, _mask)
    watch = ParseWatch(own, ParseTimeline(own, _mask))
    bytes_before = _own_bytes()
    with preloading.surroundings_restored(), watch.active():
        for step in imports:
            with timeline.importing(step):
                preloading.preload(step, watch.sought)
    refusal = _why_no_seed(own, watch)
    preloading.reads.extend(watch.files.reads())
    memory.prepare_for_forks()
    added_bytes = _own_bytes() - bytes_before
    child.send(control.Preloaded(refusal, timeline.spans(), tuple(preloading.reads), added_bytes))
    if refusal:
        raise SystemExit
    # Each AWS hook calls `inspect.stack()`, whose first call resolves the path of every module.
    if "airflow.providers.amazon.aws.hooks.base_aws" in sys.modules:
        inspect.getmodule(inspect.currentframe())
    _fork_on_demand()


def _why_no_seed(own: OwnCode, watch: ParseWatch) -> str | None:
    if own.installed_files:
        return f"it loads {min(own.installed_files, key=len)}, which is not of a public package"
    if variable := preloading.context_read():
        return f"it reads ${variable}"
    return _conclude(watch) or (None if watch.is_repeatable else "it may differ from run to run")


def _own_bytes() -> int:
    return psutil.Process().memory_full_info().uss


def _fork_on_demand() -> None:
    """Returns in a child, or in a host that is to be its own last task."""
    # The collector writes to each object that it visits, which would copy the whole heap.
    gc.freeze()
    fork_server.serve()
    chance.reseed()
