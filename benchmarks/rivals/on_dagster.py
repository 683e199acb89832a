import json
import sys
import time
from pathlib import Path

import dagster as dg


@dg.op
def first():
    return [time.time(), 0]


@dg.op
def onward(value):
    return [value[0], value[1] + 1]


@dg.op
def last(value):
    return [time.time() - value[0], value[1] + 1]


@dg.op(out={"began": dg.Out(), "values": dg.DynamicOut()}, config_schema=int)
def spread(context):
    yield dg.Output(time.time(), "began")
    for n in range(context.op_config):
        yield dg.DynamicOutput(n, str(n), "values")


@dg.op
def identity(n):
    return n


@dg.op
def add_up(began, values):
    return [time.time() - began, sum(values)]


@dg.job
def line():
    value = first()
    for _ in range(38):
        value = onward(value)
    last(value)


@dg.job
def fan():
    began, values = spread()
    add_up(began, values.map(identity).collect())


def execute(job, final, config=None):
    instance = dg.DagsterInstance.get()
    with dg.execute_job(dg.reconstructable(job), instance, run_config=config) as run:
        return run.output_for_node(final)


if __name__ == "__main__":
    config = {"ops": {"spread": {"config": int(sys.argv[2])}}}
    # One run of each takes minutes, so there are no repeats.
    runs = {"chains": [execute(line, "last")], "maps": [execute(fan, "add_up", config)]}
    Path(sys.argv[1]).write_text(json.dumps({"version": dg.__version__, **runs}))
