"""Stand-ins for workers. They start no process, and send all that a real worker sends for a task.

The messages, their order and which of them are lazy are those of real runs of `benchmarks/dags`.
"""

import asyncio
import uuid
from functools import partial

from turbofan import clock
from turbofan.core.outcomes import Succeeded
from turbofan.procs.identity import ProcessId
from turbofan.protocol import work
from turbofan.protocol.link import Link
from turbofan.protocol.logs import AppendLog
from turbofan.scheduler.dialing import dial
from turbofan.worker.logs.sink import encode, event

LOG_LINES = 7
STARTUP = work.Startup(2.54, 0.03, 0.0, 5.35, warm=True)


class StandIn:
    def __init__(self, database, files, bodies, tasks, ended):
        """`bodies` has a coroutine function for each task id, and `tasks` is a `TaskGroup`.

        `ended` is released for each task, once the scheduler has acknowledged its last message.
        """
        self.link = Link(partial(dial, database))
        self._info = work.WorkerInfo(str(uuid.uuid4()), "server", ProcessId.of())
        self._files, self._bodies, self._tasks, self._ended = files, bodies, tasks, ended
        self._held = set()

    def hello(self):
        return work.Hello(self._info, tuple(self._held))

    def obey(self, order):
        assert isinstance(order, work.Start), order
        self._held.add(order.attempt)
        self._tasks.create_task(self._run(order))

    async def _run(self, start):
        link, attempt, key = self.link, start.attempt, start.key
        if start.checks_graph:
            file = None if start.digest else self._files[key.dag_id]
            link.post(work.CheckGraph(attempt, file), lazy=True)
        task = Task(link, start, await link.call(work.Claim(attempt, self._info.process)))
        value = await self._bodies[key.task_id](task)
        fields = {"templates_dict": None, "op_args": [], "op_kwargs": {"n": key.map_index}}
        rendered = {"rendered_fields": fields, "type": "SetRenderedFields"}
        link.post(work.Request(attempt, rendered), lazy=True)
        link.post(work.Started(attempt, STARTUP), lazy=True)
        link.post(_log(start, LOG_LINES - 1), lazy=True)
        result = task.about(key.task_id) | {
            "value": value,
            "map_index": key.map_index,
            "dag_result": False,
            "mapped_length": len(value) if key.task_id == "numbers" else None,
            "type": "SetXCom",
        }
        await link.call(work.Finish(attempt, Succeeded(), result=result))
        link.post(_log(start, 1), lazy=True)
        gone = work.Gone(attempt, "its process exited with code 0")
        link.post(gone, on_ack=partial(self._forget, attempt))

    def _forget(self, attempt):
        self._held.remove(attempt)
        self._ended.release()


class Task:
    def __init__(self, link, start, grant):
        self.key, self.conf = start.key, grant.context["dag_run"]["conf"]
        self._link, self._attempt, self._prefetched = link, start.attempt, grant.prefetched

    def about(self, task_id):
        names = {"dag_id": self.key.dag_id, "run_id": self.key.run_id, "task_id": task_id}
        return names | {"key": "return_value"}

    async def ask(self, kind, task_id, **more):
        body = self.about(task_id) | {"type": kind, **more}
        for request, reply in self._prefetched:
            if request == body:
                # A real task lets the worker serve others between its grant and its result.
                await asyncio.sleep(0)
                return reply
        return await self._link.call(work.Request(self._attempt, body))

    async def pull(self, task_id):
        reply = await self.ask("GetXCom", task_id, map_index=None, include_prior_dates=False)
        return reply["value"]


def _log(start, lines):
    key = start.key
    line = event(
        f"Done at {clock.now()}. Returned value was: {key.map_index}",
        task_id=key.task_id,
        map_index=key.map_index,
        try_number=start.try_number,
        dag_id=key.dag_id,
        run_id=key.run_id,
        ti_id=start.attempt,
        logger="task",
        filename="task_runner.py",
        lineno=2280,
    )
    return AppendLog.of(key, start.try_number, encode([line] * lines))
