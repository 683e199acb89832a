"""Rendering a task and testing a Connection, with the store's Variables, Connections and XComs."""

from datetime import datetime

import msgspec

from turbofan import clock
from turbofan.cli.local.dagfiles import DagFiles, DagOrigin, require_task
from turbofan.cli.local.launch import Launch
from turbofan.cli.local.session import Session
from turbofan.cli.lookup import slot_of
from turbofan.core.spec import DagSpec, RunSlot
from turbofan.core.states import RunType
from turbofan.errors import Invalid
from turbofan.protocol.trials import Connect, Render, Verdict
from turbofan.protocol.work import InstanceKey, ManualSlot, Plan
from turbofan.store.queries.runs import RunRecord
from turbofan.worker.planner import Planner


def render(
    launch: Launch,
    origin: DagOrigin,
    dag_id: str,
    task_id: str,
    map_index: int,
    at: RunRecord | datetime,
) -> dict[str, str]:
    """For a run that exists, or for one that would have this logical date. Secrets are masked."""
    session = Session(launch)

    async def work() -> Verdict:
        files = await DagFiles.parse(origin, session)
        spec = files.choose(dag_id)
        require_task(spec, task_id, map_index)
        source = next(file.source for file in files.files if spec in file.dags)
        root = str(await session.worker.bundles.prepare(source))
        if isinstance(at, RunRecord):
            key = InstanceKey(dag_id, at.run_id, task_id, map_index)
            order = Render(source, root, key, slot_of(at), at.run_type, at.conf)
        else:
            slot = await _manual_slot(launch, spec, at)
            key = InstanceKey(dag_id, f"manual__{clock.now().isoformat()}", task_id, map_index)
            order = Render(source, root, key, slot, RunType.MANUAL, {})
        return await _ask(launch, session, order)

    verdict = session.complete(work)
    if verdict.error:
        raise Invalid(f"Task {task_id!r} cannot be rendered: {verdict.error}")
    return verdict.texts


def connect(launch: Launch, conn_id: str) -> str | None:
    """Have a Connection's hook test it. Returns what went wrong, with secrets masked."""
    session = Session(launch)
    return session.complete(lambda: _ask(launch, session, Connect(conn_id))).error


async def _ask(launch: Launch, session: Session, order: Render | Connect) -> Verdict:
    child = await launch.zygote.spawn("turbofan.bridge.helpers.trials:main", link=session.link)
    child.channel.send(msgspec.msgpack.encode(order))
    try:
        answer = msgspec.json.decode(await child.channel.receive(), type=Verdict)
    except ConnectionError:
        return Verdict(error="Its process died.")
    finally:
        child.close()
    mask = child.masker.text
    texts = {name: mask(text) for name, text in answer.texts.items()}
    return Verdict(texts, None if answer.error is None else mask(answer.error))


async def _manual_slot(launch: Launch, spec: DagSpec, logical_date: datetime) -> RunSlot:
    if not spec.schedule.has_intervals:
        return RunSlot(logical_date, logical_date, logical_date, logical_date)
    planner = Planner(launch.zygote)
    answer = await planner.plan(Plan(0, spec.schedule, ManualSlot(logical_date)))
    await planner.close()
    if answer.error:
        raise Invalid(answer.error)
    return answer.slots[0]
