"""The versions of DAGs. All the runs of one version share its graph."""

import hashlib
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgspec

from turbofan.core.graph import Graph
from turbofan.core.model import Version
from turbofan.core.spec import DagSpec
from turbofan.core.versions import digest
from turbofan.errors import NotFound
from turbofan.protocol.dags import ParsedFile
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.dags import catalog
from turbofan.store.dags.specs import load_spec


class Versions:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._graphs: WeakValueDictionary[int, Graph] = WeakValueDictionary()
        self._stored_from: WeakKeyDictionary[Graph, bytes] = WeakKeyDictionary()
        """A hash of the spec and code. A file that is read again usually gives the same."""

    def graph(self, tx: Transaction, version_id: int) -> Graph:
        graph = self._graphs.get(version_id)
        if graph is None:
            graph = self._graphs[version_id] = Graph(load_spec(tx.connection, version_id))
        return graph

    def store(
        self, tx: Transaction, spec: DagSpec, parsed: ParsedFile, current: int | None
    ) -> Version:
        content = hashlib.sha256(msgspec.msgpack.encode((spec, parsed.code))).digest()
        known = self._graphs.get(current) if current else None
        if current and known and self._stored_from.get(known) == content:
            return Version(current, known, parsed.source)
        steady = digest(spec, parsed.code)
        version_id = catalog.store_version(
            tx.connection, spec, parsed.code, steady, parsed.source, tx.now, current
        )
        graph = self._graphs.get(version_id)
        if graph is None or graph.spec != spec:
            graph = self._graphs[version_id] = Graph(spec)
        self._stored_from[graph], graph.digest = content, steady
        return Version(version_id, graph, parsed.source)

    def find(self, tx: Transaction, dag_id: str, owner: str | None) -> tuple[Version, str | None]:
        """The DAG as a `turbofan run` has it, or else as it is served, with whose it is."""
        worker = self._roster.workers.get(owner) if owner else None
        if worker and dag_id in worker.own_dags:
            version_id, source = worker.own_dags[dag_id]
            return Version(version_id, self.graph(tx, version_id), source), owner
        dag = tx.engine.world.dags.get(dag_id)
        if dag is None or dag.latest is None:
            raise NotFound(
                f"No served file has a DAG '{dag_id}'. See `turbofan dags list` and "
                "`turbofan dags list-import-errors`, or run a file directly with `turbofan run`."
            )
        return dag.latest, None
