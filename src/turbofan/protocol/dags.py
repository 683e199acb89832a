"""What parsers tell the scheduler about DAG files."""

from msgspec import Struct

from turbofan.core.spec import DagSource, DagSpec
from turbofan.protocol.messages import Order, Repeatable, RepeatableChange


class Problem(Struct, frozen=True):
    """Why a file, or one DAG in it, cannot run."""

    message: str
    """One or two sentences, with the remedy."""
    file: str | None = None
    """Where the fault is, which may be a helper module."""
    line: int | None = None
    dag_id: str | None = None
    traceback: str = ""
    """The user's frames only."""


class ParsedFile(Struct, frozen=True):
    source: DagSource
    dags: tuple[DagSpec, ...] = ()
    problems: tuple[Problem, ...] = ()
    code: str = ""
    parse_ms: float = 0


class SyncFile(Repeatable[None]):
    """Serve this file's DAGs in place of the ones that it had."""

    file: ParsedFile


class SyncBundle(Repeatable[None]):
    """The bundle is at this version, and has only these DAG files."""

    name: str
    version: str | None
    files: tuple[str, ...] | None
    """`None` when the bundle could not be read, which leaves its DAGs as they are."""
    error: str | None = None


class KeepBundles(Repeatable[None]):
    """Only these bundles are configured."""

    names: tuple[str, ...]


class RequestParse(RepeatableChange[None]):
    """Have a served file parsed soon, whether or not it has changed."""

    bundle_name: str
    name: str
    """The file's path in its bundle."""


class ParseNow(Order):
    bundle_name: str
    file: str


PLUGIN_PARTS = (
    "macros",
    "listeners",
    "timetables",
    "operator_extra_links",
    "global_operator_extra_links",
)


class Plugin(Struct, frozen=True):
    name: str
    source: str
    parts: dict[str, list[str]] = {}
    """The names of what it has of each of `PLUGIN_PARTS`."""
    error: str | None = None
    """Why its file failed to load."""


class SyncPlugins(Repeatable[None]):
    plugins: tuple[Plugin, ...]


class OfferDags(Repeatable[None]):
    """The DAGs of a `turbofan run`. They serve its own runs alone, and replace no served DAG."""

    files: tuple[ParsedFile, ...]
