import json
import sys
import time
from pathlib import Path

import prefect
from prefect import flow, task


@task
def begin():
    return time.time(), 0


@task
def hop(value):
    return value[0], value[1] + 1


@task
def arrive(value):
    return time.time() - value[0], value[1] + 1


@task
def numbers(width):
    return time.time(), list(range(width))


@task
def same(n):
    return n


@task
def total(began, values):
    return time.time() - began, sum(values)


@flow
def chain():
    value = begin()
    for _ in range(38):
        value = hop(value)
    return arrive(value)


@flow
def fan_out(width):
    began, values = numbers(width)
    return total(began, same.map(values))


if __name__ == "__main__":
    width, repeats = map(int, sys.argv[2:])
    chains = [chain() for _ in range(repeats)]
    maps = [fan_out(width) for _ in range(repeats)]
    result = {"version": prefect.__version__, "chains": chains, "maps": maps}
    Path(sys.argv[1]).write_text(json.dumps(result))
