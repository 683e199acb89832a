"""What passes between users and the DAG processor, besides the DAGs."""

from turbofan.errors import Unavailable
from turbofan.protocol.dags import ParseNow, RequestParse, SyncPlugins
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.dags import plugins


@handles(RequestParse, reads_runs=False)
def request_parse(tx: Transaction, command: RequestParse, *, roster: Roster) -> None:
    """Every server hears of it, and the one that leads parses."""
    if not (servers := roster.takers(None)):
        raise Unavailable("No server's worker is there to parse the file. Try again.")
    for worker in servers:
        roster.order(tx, worker.id, ParseNow(command.bundle_name, command.name))


@handles(SyncPlugins, reads_runs=False)
def sync_plugins(tx: Transaction, message: SyncPlugins) -> None:
    plugins.replace_all(tx.connection, message.plugins)
