import pytest

from turbofan.protocol.work import Startup
from turbofan.startup import percentile, verdict


def startup(queued=0, bundle=0, parse=0, spawn=0, slowest=()):
    return Startup(queued, bundle, parse, spawn, warm=False, slowest=slowest)


@pytest.mark.parametrize(
    ("startups", "line"),
    [
        ([startup(90, parse=10)], "Mostly the queue's time (90%): waiting for a slot or a worker."),
        (
            [startup(40, bundle=25, spawn=35)],
            "Mostly the platform's time (60%): getting a process.",
        ),
        (
            [startup(10), startup(10), startup(parse=80, slowest=("import pandas: 70 ms", "more"))],
            "Mostly the DAG file's time (80%): parsing it, above all import pandas: 70 ms.",
        ),
        ([startup()], "No time went into starting."),
    ],
)
def test_the_verdict_names_who_took_the_most_time_in_all(startups, line):
    assert verdict(startups) == line


def test_the_95th_percentile_is_a_value_that_was_measured():
    assert percentile(range(100, 0, -1), 95) == 95
    assert percentile([3, 1, 2], 95) == 3
