import json
import os
import sys
import time
from importlib.metadata import version
from pathlib import Path

from dbos import DBOS

DBOS(config={"name": "bench", "system_database_url": os.environ["DATABASE"]})


@DBOS.step()
def clock():
    return time.time()


@DBOS.step()
def plus_one(n):
    return n + 1


@DBOS.workflow()
def steps():
    began, count = clock(), 0
    for _ in range(38):
        count = plus_one(count)
    return clock() - began, count + 1


@DBOS.workflow()
def echo(n):
    return n


@DBOS.workflow()
def children(width):
    began = clock()
    handles = [DBOS.start_workflow(echo, n) for n in range(width)]
    total = sum(handle.get_result() for handle in handles)
    return clock() - began, total


if __name__ == "__main__":
    DBOS.launch()
    repeats = range(int(sys.argv[3]))
    chains, maps = [steps() for _ in repeats], [children(int(sys.argv[2])) for _ in repeats]
    DBOS.destroy()
    result = {"version": version("dbos"), "chains": chains, "maps": maps}
    Path(sys.argv[1]).write_text(json.dumps(result))
