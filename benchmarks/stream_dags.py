"""The DAGs that `benchmarks.streams` runs. Each has one task to be timed, named `work`."""

import asyncio
import itertools
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from airflow.sdk import DAG, BaseOperator, task, task_group

IO_S = 0.05
IO_CONCURRENCY = 64


class Echo(BaseOperator):
    template_fields = ("value",)

    def __init__(self, *, value, **kwargs):
        super().__init__(**kwargs)
        self.value = value

    def execute(self, context):
        return self.value


@task
def numbers(dag_run):
    yield from range(dag_run.conf["items"])


@task
def check(results, dag_run):
    """Reads every result, so that its memory is measured too."""
    assert len(results) == dag_run.conf["items"]
    assert all(index == value for index, value in enumerate(results))


def echo(value):
    return value


def wait(value):
    time.sleep(IO_S)
    return value


async def wait_async(value):
    await asyncio.sleep(IO_S)
    return value


@task_group(group_id="work")
def three_steps(value, step):
    return step(step(step(value)))


def compute(value):
    return value + sum(n % 7 for n in range(200_000)) * 0


for dag_id, function, options in (
    ("function", echo, {}),
    ("threads", wait, {"concurrency": IO_CONCURRENCY}),
    ("coroutines", wait_async, {"concurrency": IO_CONCURRENCY}),
    ("one_shard", compute, {}),
    ("two_shards", compute, {"shards": 2}),
):
    with DAG(dag_id):
        check(task(function, task_id="work").stream(value=numbers(), **options))

with DAG("operator"):
    check(Echo.partial(task_id="work").stream(value=numbers()).output)

for dag_id, function, options in (
    ("pipeline", echo, {}),
    ("waiting_pipeline", wait, {"concurrency": IO_CONCURRENCY}),
):
    with DAG(dag_id):
        check(three_steps.partial(step=task(function)).stream(value=numbers(), **options))

with DAG("bare_pipeline"):

    @task(task_id="work")
    def queues_and_threads(dag_run):
        """Three stages of threads, with a bounded queue before each."""
        items = dag_run.conf["items"]
        queues = [*(queue.Queue(IO_CONCURRENCY) for _ in range(3)), queue.Queue()]

        def stage(source, target):
            while True:
                target.put(wait(source.get()))

        for pair in itertools.pairwise(queues):
            for _ in range(IO_CONCURRENCY):
                threading.Thread(target=stage, args=pair, daemon=True).start()
        for value in range(items):
            queues[0].put(value)
        for _ in range(items):
            queues[-1].get()

    queues_and_threads()

with DAG("bare_threads"):

    @task(task_id="work")
    def thread_pool(dag_run):
        with ThreadPoolExecutor(IO_CONCURRENCY) as pool:
            list(pool.map(wait, range(dag_run.conf["items"])))

    thread_pool()

with DAG("bare_coroutines"):

    @task(task_id="work")
    async def gather(dag_run):
        room = asyncio.Semaphore(IO_CONCURRENCY)

        async def bounded(value):
            async with room:
                return await wait_async(value)

        await asyncio.gather(*map(bounded, range(dag_run.conf["items"])))

    gather()
