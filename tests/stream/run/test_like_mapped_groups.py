"""Random task groups, streamed and mapped over the same items, must do the same."""

import random
from collections import Counter

import pytest

from tests.support.streams import PRELUDE, notes_of

ITEMS = 3
# The others start a task before all its parents have ended, so what it is given depends on timing.
PATIENT_RULES = (
    *["all_success"] * 4,
    *("all_done", "all_failed", "all_skipped", "none_failed", "none_skipped"),
    *("none_failed_min_one_success", "all_done_min_one_success"),
)
HASTY_RULES = ("one_success", "one_failed", "one_done")

BUILD = """
from airflow.providers.standard.operators.python import PythonOperator
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger

note = notebook("calls")


class Deferring(PythonOperator):
    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(0)), method_name="go_on")

    def go_on(self, context, event):
        return super().execute(context)


def make(name, steps, n):
    made = []
    for number, step in enumerate(steps):
        def run(n, *values, step=step, number=number):
            ti = get_current_context()["ti"]
            note(name, number, n, ti.try_number, values)
            fate = step["fates"][n]
            if fate == "skip":
                raise AirflowSkipException
            assert fate != "fail" and (fate != "flaky" or ti.try_number > 1)
            if step["kind"] == "branch":
                return [f"{name}.s{child}" for child in step["follows"][n]]
            return n % 2 if step["kind"] == "short_circuit" else [number, n, *values]

        settings = dict(task_id=f"s{number}", trigger_rule=step["rule"], retries=step["retries"])
        values = [made[parent] for parent in step["reads"]]
        if step["kind"] in ("classic", "deferring"):
            kind = PythonOperator if step["kind"] == "classic" else Deferring
            made.append(kind(python_callable=run, op_args=[n, *values], **settings).output)
        else:
            made.append(getattr(task, step["kind"])(run, **settings)(n, *values))
        for parent in step["parents"]:
            made[parent] >> made[-1]
    return made[-1]


with DAG("groups", default_args={"retry_delay": 0}):
    for seed, steps in GROUPS.items():
        for how, options in (("expand", {}), ("stream", {"concurrency": 2})):
            name = f"{how}{seed}"
            group = task_group(group_id=name)(lambda n: make(name, steps, n))
            results = getattr(group, how)(n=list(range(ITEMS)), **options)
            if how == "stream":
                show.override(task_id=f"show{seed}", trigger_rule="all_done")(results)
"""


def random_group(seed):
    rng, steps = random.Random(seed), []
    count = rng.randint(2, 5)
    for number in range(count):
        parents = [each for each in range(number) if rng.random() < 0.55]
        rule = rng.choice(PATIENT_RULES + HASTY_RULES) if parents else "all_success"
        steps.append(
            {
                "parents": parents,
                "reads": [] if rule in HASTY_RULES else parents[: rng.randint(0, 2)],
                "rule": rule,
                "retries": rng.randint(0, 1),
                "kind": rng.choice(["python", "python", "classic", "deferring"]),
                "fates": rng.choices(["ok", "fail", "flaky", "skip"], [7, 1, 1, 1], k=ITEMS),
            }
        )
    for number, step in enumerate(steps):
        children = [each for each in range(count) if number in steps[each]["parents"]]
        # Whether a choice comes before another parent's state has decided is a matter of timing.
        if children and all(len(each["parents"]) < 2 for each in steps) and rng.random() < 0.5:
            step["kind"] = rng.choice(["branch", "short_circuit"])
            step["follows"] = [rng.sample(children, rng.randint(0, 1)) for _ in range(ITEMS)]
            for child in children:
                steps[child]["reads"] = []
    return steps


def has_race(steps, states):
    """Under `all_success`, a task takes a skip or a failure, whichever it hears of first."""
    return any(
        "skipped" in seen and seen & {"failed", "upstream_failed"}
        for step in steps
        if step["rule"] == "all_success"
        for seen in ({states[parent][n] for parent in step["parents"]} for n in range(ITEMS))
    )


def compare(product, seeds):
    groups = {seed: random_group(seed) for seed in seeds}
    run = product.run(f"{PRELUDE}\nITEMS = {ITEMS}\nGROUPS = {groups!r}\n{BUILD}")
    calls = notes_of(product, "calls")
    raced = []
    for seed, steps in groups.items():
        states = [
            [run.task(f"expand{seed}.s{number}", n)["state"] for n in range(ITEMS)]
            for number in range(len(steps))
        ]
        if has_race(steps, states):
            raced.append(seed)
            continue
        of = {
            how: sorted(repr(call) for name, *call in calls if name == f"{how}{seed}")
            for how in ("expand", "stream")
        }
        assert of["stream"] == of["expand"], steps
        stream = run.task(f"stream{seed}")
        for step in stream["steps"]:
            counts = Counter(states[int(step["name"][1:])])
            assert step["succeeded"] == counts["success"], steps
            assert step["failed"] == counts["failed"], steps
        leaves = set(range(len(steps))).difference(*(step["parents"] for step in steps))
        broken = [any("failed" in states[leaf][n] for leaf in leaves) for n in range(ITEMS)]
        assert stream["items"]["failed"] == sum(broken), steps
        last = f"expand{seed}.s{len(steps) - 1}"
        good = [n for n in range(ITEMS) if states[-1][n] == "success" and not broken[n]]
        if good:
            assert run.value(f"show{seed}") == [run.value(last, n) for n in good], steps
    assert len(raced) <= len(groups) // 4, raced


def test_random_groups_make_the_same_calls_and_give_the_same_results(product):
    compare(product, range(8))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(8, 408, 40))
def test_the_same_for_many_more_groups(product, first):
    compare(product, range(first, first + 40))
