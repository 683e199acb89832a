"""Small random DAGs. A seed always gives the same file, which needs nothing but Airflow."""

import random
from dataclasses import dataclass, field

RULES = (
    "all_failed",
    "all_done",
    "all_done_min_one_success",
    "all_skipped",
    "always",
    "none_failed",
    "none_failed_min_one_success",
    "none_skipped",
    "one_done",
    "one_failed",
    "one_success",
)
BEHAVIOURS = {"ok": 12, "fail": 3, "skip": 2, "flaky": 1, "none": 1}
KINDS = {
    "plain": 8,
    "empty": 3,
    "branch": 3,
    "gate": 2,
    "literal_map": 2,
    "output_map": 2,
    "mapped_group": 2,
    "group": 1,
    "scope": 2,
}

IMPORTS = {
    2: """from airflow import DAG
from airflow.decorators import task, task_group
from airflow.exceptions import AirflowFailException, AirflowSkipException
from airflow.operators.empty import EmptyOperator
from airflow.utils.task_group import TaskGroup""",
    3: """from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, TaskGroup, task, task_group
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException""",
}
SCHEDULES = {2: 'schedule_interval="@once", start_date=datetime(2024, 1, 1)', 3: "schedule=None"}

PRELUDE = '''"""Random DAG {seed}."""

from datetime import datetime, timedelta

{imports}


@task(retries=1, retry_delay=timedelta(0))
def act(how, result="done", step=None, ti=None):
    how = how if step is None else how[step]
    if how == "fail":
        raise AirflowFailException("on purpose")
    if how == "skip":
        raise AirflowSkipException("on purpose")
    if how == "flaky" and ti.try_number == 1:
        raise ValueError("on purpose")
    return None if how == "none" else result


@task
def gather(results):
    return list(results)


@task.branch
def branch(choice):
    return choice


@task.short_circuit
def gate(is_open):
    return is_open


with DAG("{dag_id}", {schedule}):
'''


@dataclass
class Task:
    kind: str
    rule: str = "all_success"
    upstream: list[str] = field(default_factory=list)
    mapped_group: str | None = None


class RandomDag:
    """`source` is the DAG file, and `tasks` describes its tasks by id, in topological order."""

    def __init__(self, seed, dialect=3):
        self.dag_id = f"random_{seed}"
        self.tasks = {}
        self._random = random.Random(seed)
        self.dialect = dialect
        self._lines = []
        self._names = {}  # the variable that holds each task that later ones may follow
        size = self._random.randint(5, 9)
        while len(self.tasks) < size:
            getattr(self, f"_{self._pick(KINDS)}")(f"t{len(self.tasks)}")
        body = "".join(f"    {line}\n" for line in self._lines)
        for task_id, task in self.tasks.items():
            if task.kind == "branch":
                body = body.replace(f"CHOICE_{task_id}_", repr(self._choice(task_id)))
        words = {"imports": IMPORTS[dialect], "schedule": SCHEDULES[dialect]}
        self.source = PRELUDE.format(seed=seed, dag_id=self.dag_id, **words) + body

    def ancestors(self, task_id):
        parents = self.tasks[task_id].upstream
        return set(parents).union(*map(self.ancestors, parents))

    def _pick(self, weights):
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _behaviours(self, least=0):
        return [self._pick(BEHAVIOURS) for _ in range(self._random.choice([least, 1, 2, 2, 3]))]

    def _rule(self):
        rule = self._random.choice(RULES) if self._random.random() < 0.55 else "all_success"
        return "all_done" if (self.dialect, rule) == (2, "all_done_min_one_success") else rule

    def _parents(self):
        recent = list(self._names)[-4:]
        return self._random.sample(
            recent, min(len(recent), self._random.choice([0, 1, 1, 1, 2, 2, 3]))
        )

    def _choice(self, task_id):
        children = [child for child, task in self.tasks.items() if task_id in task.upstream]
        return [child for child in children if self._random.random() < 0.5]

    def _add(self, task_id, kind, call, rule=None, parents=None, inputs=(), indent=""):
        """`call` is an expression in which OPTIONS stands for the task's id and rule."""
        parents = self._parents() if parents is None else parents
        rule = rule or (self._rule() if parents else "all_success")
        name = task_id.rpartition(".")[2]
        options = f"task_id={name!r}" + (rule != "all_success") * f", trigger_rule={rule!r}"
        self._lines.append(f"{indent}{name} = {call.replace('OPTIONS', options)}")
        self._lines += [f"{indent}{self._names[parent]} >> {name}" for parent in parents]
        self.tasks[task_id] = Task(kind, rule, sorted({*parents, *inputs}))
        self._names[task_id] = name

    def _plain(self, task_id, **options):
        self._add(task_id, "plain", f"act.override(OPTIONS)({self._pick(BEHAVIOURS)!r})", **options)

    def _empty(self, name):
        self._add(name, "empty", "EmptyOperator(OPTIONS)")

    def _branch(self, name):
        self._add(name, "branch", f"branch.override(OPTIONS)(CHOICE_{name}_)")
        for side in "ab":
            self._plain(f"{name}{side}", parents=[name])

    def _gate(self, name):
        far, is_open = (self._random.random() < 0.4 for _ in range(2))
        call = f"gate.override(OPTIONS, ignore_downstream_trigger_rules={far})({is_open})"
        self._add(name, "far_gate" if far else "gate", call)
        self._plain(f"{name}a", parents=[name])

    def _literal_map(self, name):
        self._add(name, "map", f"act.override(OPTIONS).expand(how={self._behaviours()})")
        self._maybe_gather(name)

    def _output_map(self, name):
        how = self._pick(BEHAVIOURS)
        self._add(name, "plain", f"act.override(OPTIONS)({how!r}, {self._behaviours()})")
        # Airflow refuses "always" on a task that is mapped over an output.
        rule = self._rule().replace("always", "all_success")
        call = f"act.override(OPTIONS).expand(how={name})"
        self._add(f"{name}m", "map", call, rule, parents=[], inputs=[name])
        self._maybe_gather(f"{name}m")

    def _maybe_gather(self, task_id):
        if self._random.random() < 0.5:
            name = self._names[task_id]
            rule = self._random.choice(["all_success", "all_done", "none_failed"])
            call = f"gather.override(OPTIONS)({name})"
            self._add(f"{name}g", "plain", call, rule, parents=[], inputs=[task_id])

    def _group(self, name):
        self._lines.append(f"with TaskGroup({name!r}):")
        for member in "ab":
            self._plain(f"{name}.{name}{member}", indent="    ")

    def _mapped_group(self, name):
        parents = self._parents()
        first, second = f"{name}.{name}a", f"{name}.{name}b"
        self._lines += ["", f"@task_group(group_id={name!r})", f"def {name}(how):"]
        call = "act.override(OPTIONS)(how, step=STEP)"
        self._add(first, "map", call.replace("STEP", "0"), parents=[], indent="    ")
        rule = self._rule().replace("always", "all_success")
        self._add(second, "map", call.replace("STEP", "1"), rule, [first], indent="    ")
        lanes = [[how, self._pick(BEHAVIOURS)] for how in self._behaviours(least=1)]
        self._lines += [f"    lanes.extend([{name}a, {name}b])", "", "lanes = []"]
        if self._random.random() < 0.5:
            self._add(f"{name}s", "plain", f"act.override(OPTIONS)('ok', {lanes})", parents=[])
            self.tasks = {f"{name}s": self.tasks.pop(f"{name}s"), **self.tasks}
            self.tasks[first].upstream.append(f"{name}s")
            self.tasks[second].upstream.append(f"{name}s")
            lanes = f"{name}s"
        self._lines += [f"{name}.expand(how={lanes})", f"{name}a, {name}b = lanes"]
        self._lines += [f"{self._names[parent]} >> {name}a" for parent in parents]
        self.tasks[first].upstream += parents
        self.tasks[first].mapped_group = self.tasks[second].mapped_group = name

    def _scope(self, name):
        """A setup, some work and a teardown."""
        setup, work, teardown = f"{name}s", f"{name}w", f"{name}t"
        self._plain(setup, rule="all_success")
        self._plain(work, rule="all_success", parents=[setup])
        last = work
        if self._random.random() < 0.5:
            self._plain(last := f"{name}x", parents=[work])
        self._plain(teardown, rule="all_success", parents=[last])
        fails_run = self._random.random() < 0.3
        self._lines.append(
            f"{teardown}.as_teardown(setups={setup}, on_failure_fail_dagrun={fails_run})"
        )
        self.tasks[setup].kind = "setup"
        self.tasks[teardown] = Task("teardown", "all_done_setup_success", [setup, last])
        # Airflow demands all_success of a setup's children, so no later task may become one.
        del self._names[setup]
