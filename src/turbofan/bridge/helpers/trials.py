"""The process that fills in a task's templates without running it, or tries a Connection."""

import socket
import uuid
from multiprocessing.connection import Connection

import msgspec
from airflow.sdk import BaseHook
from airflow.sdk.execution_time.context import set_current_context
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from msgspec.structs import asdict

from turbofan import clock
from turbofan.bridge import sdk
from turbofan.bridge.parse.describe import load_file
from turbofan.bridge.process.comms import COMMS
from turbofan.bridge.process.masks import masker
from turbofan.bridge.sdk import DagRun, TIRunContext
from turbofan.masking import finding
from turbofan.protocol.trials import Connect, Render, Verdict


def main(sock: socket.socket) -> None:
    with Connection(sock.detach()) as connection:
        order = msgspec.msgpack.decode(connection.recv_bytes(), type=Render | Connect)
        try:
            answer = _render(order) if isinstance(order, Render) else _connect(order)
        except Exception as error:
            answer = Verdict(error=f"{type(error).__name__}: {error}")
        connection.send_bytes(msgspec.json.encode(answer))


def _render(order: Render) -> Verdict:
    key = order.key
    dag = load_file(order.source.file, order.root, order.source.bundle_name).dags[key.dag_id]
    run = DagRun.model_validate(
        asdict(order.slot)
        | dict.fromkeys(("end_date", "partition_key"))
        | {
            "dag_id": key.dag_id,
            "run_id": key.run_id,
            "start_date": clock.now(),
            "run_type": order.run_type,
            "state": "running",
            "conf": order.conf,
            "consumed_asset_events": [],
        }
    )
    task = dag.get_task(key.task_id)
    instance = RuntimeTaskInstance.model_construct(
        **asdict(key),
        id=uuid.uuid4(),
        try_number=1,
        task=task,
        start_date=clock.now(),
        **{sdk.RUN_CONTEXT_ARGUMENT: TIRunContext(dag_run=run, max_tries=task.retries or 0)},
    )
    context = instance.get_template_context()
    COMMS.mask(finding.in_data(masker().sensitive, [context["params"], order.conf]))
    with set_current_context(context):
        instance.render_templates(context)
    # For a mapped task, this is now the operator of the one instance.
    rendered = context["task"]
    return Verdict({name: str(getattr(rendered, name)) for name in rendered.template_fields})


def _connect(order: Connect) -> Verdict:
    hook = BaseHook.get_hook(order.conn_id)
    if not hasattr(hook, "test_connection"):
        return Verdict(error=f"{type(hook).__name__} has no way to test a connection.")
    works, message = hook.test_connection()
    return Verdict(error=None if works else str(message))
