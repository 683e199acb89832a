"""Runs the same DAG files on Turbofan and on tuned stock Airflow, and prints Markdown tables."""

import argparse
import json
import os
import platform
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from benchmarks import rivals
from benchmarks.comparison import bare, services, tables
from benchmarks.comparison.engines import ENGINES
from benchmarks.comparison.workloads import IN_ORDER, NO_OP, REAL, SERVER, WIDTH, Session

GROUPS = {"real": REAL, "no-op": NO_OP, "server": SERVER}


class Record:
    """The figures of all runs, in a file that is saved after each of them."""

    def __init__(self, path, scale):
        self.path = path
        self.failures = []
        self.setting = (
            f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}, "
            f"Airflow {version('apache-airflow')}, scale {scale:g}"
        )
        saved = json.loads(path.read_text()) if path.exists() else {"setting": self.setting}
        if saved["setting"] != self.setting:
            sys.exit(f"{path} has figures from {saved['setting']}. Name another file.")
        self.runs = saved.get("runs", [])

    def missing(self, run, engine, workloads):
        known = self.runs[run].get(engine, {})
        return [workload for workload in workloads if workload.name not in known]

    def add(self, run, engine, figures):
        self.runs[run].setdefault(engine, {}).update(figures)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps({"setting": self.setting, "runs": self.runs}, indent=1))
        draft.replace(self.path)
        for name, figure in figures.items():
            shown = figure if isinstance(figure, str) else tables.number(figure)
            print(f"{time.strftime('%X')} run {run + 1}, {engine}, {name}: {shown}", flush=True)

    @contextmanager
    def noting_failure(self, what):
        """One failure does not cost the other figures."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.failures.append(what)


def measure_engine(name, record, run, workloads, provided, folder):
    if name == "airflow":
        workloads = [workload for workload in workloads if not workload.instead_of]
    if not (workloads := record.missing(run, name, workloads)):
        return
    with ENGINES[name](folder, provided.env) as engine:
        session = Session(engine, provided, workloads)
        for workload in workloads:
            with record.noting_failure(f"{workload.name} on {name}"):
                record.add(run, name, {workload.name: session.figure(workload)})


def whole_run(record, run, workloads, args, folder):
    real = [workload for workload in workloads if workload.name in names_of(REAL)]
    with services.running(folder) as provided:
        for name in args.engines:
            with record.noting_failure(name):
                if name in ENGINES:
                    measure_engine(name, record, run, workloads, provided, folder / name)
                elif name == "bare":
                    if missing := record.missing(run, name, real):
                        record.add(run, name, bare.measure(missing, provided, folder / name))
                elif name not in record.runs[run]:
                    width = scaled(WIDTH, args.scale)
                    figures = rivals.measure(name, width, args.environments, folder / name)
                    record.add(run, name, figures)


def names_of(workloads):
    return [workload.name for workload in workloads]


def scaled(size, scale):
    return size and max(2, round(size * scale))


def chosen_workloads(args):
    names = {*args.workloads}
    names |= {workload.name for name in args.workloads for workload in GROUPS.get(name, ())}
    names |= {workload.instead_of for workload in IN_ORDER if workload.name in names}
    chosen = (workload for workload in IN_ORDER if workload.name in names)
    return [replace(workload, size=scaled(workload.size, args.scale)) for workload in chosen]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)

    def add_list(option, default, others):
        choices = [*default, *others]
        text = f"of {', '.join(choices)} (default: {' '.join(default)})"
        parser.add_argument(
            option, nargs="+", choices=choices, default=default, metavar="NAME", help=text
        )

    add_list("--workloads", list(GROUPS), names_of(IN_ORDER))
    add_list("--engines", ["bare", *ENGINES], rivals.RIVALS)
    parser.add_argument("--rivals", action="store_true", help="add Prefect, Dagster and DBOS")
    parser.add_argument("--runs", "--repeats", type=int, default=1, help="whole runs (default: 1)")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the maps, the stream and the DAGs due"
    )
    parser.add_argument(
        "--figures",
        type=Path,
        default=Path(time.strftime("build/figures-%Y%m%d-%H%M%S.json")),
        help="the file to save them in; those that it has already are not measured again",
    )
    parser.add_argument(
        "--environments",
        type=Path,
        default=rivals.ENVIRONMENTS,
        help="the folder to install the rivals in (default: .venv-rivals)",
    )
    args = parser.parse_args()
    if args.rivals:
        args.engines = [*args.engines, *rivals.RIVALS]
    return args


def main():
    args = parse_arguments()
    # So that the engines are stopped, and the figures so far are printed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    record, workloads = Record(args.figures, args.scale), chosen_workloads(args)
    scratch = Path(tempfile.mkdtemp(prefix="turbofan-benchmarks-"))
    print(f"The figures go to {record.path}, and the engines' logs to {scratch}.", flush=True)
    record.runs += [{} for _ in range(len(record.runs), args.runs)]
    try:
        for run in range(args.runs):
            whole_run(record, run, workloads, args, scratch / f"run{run + 1}")
    finally:
        print(f"\n{record.setting}; whole runs: {sum(map(bool, record.runs))}\n")
        print(tables.markdown(record.runs, workloads))
    if record.failures:
        sys.exit(f"\nFailed: {', '.join(record.failures)}. The logs are in {scratch}.")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
