"""The figures of whole runs as Markdown. A run is `{engine: {workload: figure}}`.

A figure is the median over the runs. A ratio is taken within each run, and given as the median of
those, with their range.
"""

import math
import statistics

from benchmarks import rivals
from benchmarks.comparison.workloads import NO_OP, REAL, SERVER

_STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


def markdown(runs, workloads):
    def among(group):
        names = {workload.name for workload in group}
        return [workload for workload in workloads if workload.name in names]

    tables = [
        _beside_airflow(runs, "real work", among(REAL)),
        _beside_bare_work(runs, among(REAL)),
        _beside_airflow(runs, "no-op tasks", among(NO_OP)),
        _beside_airflow(runs, "the server", among(SERVER)),
        _beside_rivals(runs),
    ]
    return "\n\n".join(filter(None, tables))


def number(value):
    """With three significant digits."""
    if not value:
        return "0"
    value = float(f"{value:.3g}")
    decimals = 2 - math.floor(math.log10(value))
    return f"{value:,.{max(decimals, 0)}f}"


def _beside_airflow(runs, title, workloads):
    def row(workload):
        theirs = ("airflow", workload.instead_of or workload.name)
        ratios = (
            _ratio(runs, theirs, (store, workload.name), workload.is_rate) for store in _STORES
        )
        figures = (_figure(runs, engine, workload.name) for engine in (*_STORES, "airflow"))
        return [workload.label.format(size=workload.size), *figures, *ratios]

    ours = (f"Turbofan, {store}" for store in _STORES.values())
    ratios = (f"times better, {store}" for store in _STORES.values())
    return _table([title, *ours, "Airflow, tuned", *ratios], map(row, workloads))


def _beside_bare_work(runs, workloads):
    def row(workload):
        bare = ("bare", workload.name)
        ratios = (_ratio(runs, (store, workload.name), bare, workload.is_rate) for store in _STORES)
        return [workload.label.format(size=workload.size), _figure(runs, *bare), *ratios]

    ratios = (f"times as long, {store}" for store in _STORES.values())
    return _table(["real work", "bare work", *ratios], map(row, workloads))


def _beside_rivals(runs):
    def row(label, isolation, engine, suffix=""):
        figures = (_figure(runs, engine, name + suffix) for name in ("chain", "map"))
        return [label, isolation, *figures]

    versions = {name: run[name]["version"] for run in runs for name in rivals.RIVALS if name in run}
    if not versions:
        return ""
    rows = [
        row("Turbofan", "its own process", "sqlite"),
        row("Turbofan, with reuse", "a process that tasks share in turn", "sqlite", "_reuse"),
    ]
    for name, version in versions.items():
        label, isolation = rivals.RIVALS[name]
        rows.append(row(label.format(version=version), isolation, name))
    return _table(["engine", "a task runs in", "chain, ms a hop", "map, tasks a second"], rows, 2)


def _values(runs, engine, name):
    return [run.get(engine, {}).get(name) for run in runs]


def _figure(runs, engine, name):
    values = [value for value in _values(runs, engine, name) if value is not None]
    return number(statistics.median(values)) if values else ""


def _ratio(runs, slower, faster, is_rate):
    pairs = zip(_values(runs, *slower), _values(runs, *faster), strict=True)
    ratios = [fast / slow if is_rate else slow / fast for slow, fast in pairs if slow and fast]
    if not ratios:
        return ""
    spread = f" ({number(min(ratios))} to {number(max(ratios))})" if len(ratios) > 1 else ""
    return number(statistics.median(ratios)) + spread


def _table(header, rows, labels=1):
    """Without the rows and columns that have no figure."""
    rows = [row for row in rows if any(row[labels:])]
    if not rows:
        return ""
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    filled = [column for column in range(len(header)) if any(row[column] for row in rows)]
    lines = (" | ".join(row[column] for column in filled) for row in (header, rule, *rows))
    return "\n".join(f"| {line} |" for line in lines)
