"""Variables and Connections. The SDK has already tried its worker's backend and environment."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import asdict

from turbofan.errors import NotFound
from turbofan.protocol.default_connections import default_connection
from turbofan.scheduler.sdk.registry import OK, Caller, Reply, answers_anyone, missing
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.servers_secrets import ServersSecrets
from turbofan.store.secrets import connections, variables


class GetConnection(Struct):
    conn_id: str


class GetVariable(Struct):
    key: str


class GetVariableKeys(Struct):
    prefix: str | None = None
    limit: int = 1000
    offset: int = 0


class PutVariable(Struct):
    key: str
    value: str | None = None
    description: str | None = None


class DeleteVariable(Struct):
    key: str


@answers_anyone(GetConnection, reads_runs=False)
def get_connection(
    tx: Transaction, caller: Caller | None, request: GetConnection, *, servers: ServersSecrets
) -> Reply:
    if reply := servers.find(tx, "Connection", request.conn_id):
        return reply
    found = connections.find(tx.connection, tx.cipher, request.conn_id)
    if found is None and caller and caller.run.spec.dialect == 2:
        default = default_connection(request.conn_id, tx.settings.airflow)
        found = connections.Conn(**default) if default else None
    if found is None:
        return missing("CONNECTION_NOT_FOUND", conn_id=request.conn_id)
    fields = asdict(found)
    del fields["description"]
    return {"type": "ConnectionResult", **fields}


@answers_anyone(GetVariable, reads_runs=False)
def get_variable(
    tx: Transaction, caller: Caller | None, request: GetVariable, *, servers: ServersSecrets
) -> Reply:
    if reply := servers.find(tx, "Variable", request.key):
        return reply
    found = variables.find(tx.connection, tx.cipher, request.key)
    if found is None:
        return missing("VARIABLE_NOT_FOUND", key=request.key)
    return {"type": "VariableResult", "key": found.key, "value": found.value}


@answers_anyone(GetVariableKeys)
def get_variable_keys(tx: Transaction, caller: Caller | None, request: GetVariableKeys) -> Reply:
    keys = variables.keys(tx.connection, request.prefix or "")
    page = keys[request.offset : request.offset + request.limit]
    return {"type": "VariableKeysResult", "keys": page, "total_entries": len(keys)}


@answers_anyone(PutVariable)
def put_variable(tx: Transaction, caller: Caller | None, request: PutVariable) -> Reply:
    variable = variables.Variable(request.key, request.value, request.description)
    variables.put(tx.connection, tx.cipher, [variable])
    return None


@answers_anyone(DeleteVariable)
def delete_variable(tx: Transaction, caller: Caller | None, request: DeleteVariable) -> Reply:
    with suppress(NotFound):
        variables.delete(tx.connection, request.key)
    return OK
