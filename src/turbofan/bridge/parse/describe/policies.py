"""Cluster policies and priority strategies: the team's own rules for every DAG."""

from collections.abc import Callable
from typing import Any, NoReturn

from airflow import settings
from airflow.sdk import DAG

from turbofan.bridge.parse.describe.problems import Refused

_MUTATION_HOOK = "task_instance_mutation_hook"


def apply_to(dag: DAG) -> None:
    hooks = settings.get_policy_plugin_manager().hook
    if hooks.dag_policy.get_hookimpls():
        hooks.dag_policy(dag=dag)
    if hooks.task_policy.get_hookimpls():
        tasks: list[Any] = dag.tasks
        for task in tasks:
            if steps := getattr(task, "stream_steps", None):
                for step in steps.values():
                    hooks.task_policy(task=step)
                task.add_up_steps()
            retries = task.retries
            hooks.task_policy(task=task)
            if steps:  # a policy that caps retries means those of one task
                task.retries = retries


class InstanceStandIn:
    """What all instances of a task have in common, for code that expects a task instance.

    A spec is made before any run, so code that asks for more is refused.
    """

    PLACEMENT = ("queue", "pool", "pool_slots", "priority_weight")

    def __init__(self, task: Any, priority: int) -> None:
        self.task = task
        self.task_id = task.task_id
        self.dag_id = task.dag_id
        self.operator = task.task_type
        self.custom_operator_name = task.operator_name
        self.run_as_user = task.run_as_user
        self.executor = task.executor
        self.executor_config = task.executor_config
        self.queue = task.queue
        self.pool = task.pool
        self.pool_slots = task.pool_slots
        self.priority_weight = priority
        self.asked: list[str] = []

    def __getattr__(self, name: str) -> NoReturn:
        self.asked.append(name)
        raise AttributeError(name)

    def show_to(self, who: str, call: Callable[[], Any]) -> Any:
        try:
            result = call()
        except Exception:
            if not self.asked:
                raise
        if self.asked:
            raise Refused(
                f"{who} reads {self.asked[0]!r} for task {self.task_id!r}. That is not supported: "
                "it is called once for each task, before any run. Decide from the task alone.",
                self.task_id,
            )
        return result


class _RunStandIn:
    def __init__(self, instance: InstanceStandIn) -> None:
        self._instance = instance

    def __getattr__(self, name: str) -> Any:
        return getattr(self._instance, name if name == "dag_id" else f"dag_run.{name}")


def placed(task: Any, priority: int) -> InstanceStandIn:
    """The task's queue, pool and priority, after `task_instance_mutation_hook`."""
    instance = InstanceStandIn(task, priority)
    hook = getattr(settings.get_policy_plugin_manager().hook, _MUTATION_HOOK)
    if not hook.get_hookimpls():
        return instance
    before = dict(vars(instance))
    instance.show_to(
        _MUTATION_HOOK, lambda: hook(task_instance=instance, dag_run=_RunStandIn(instance))
    )
    for name, value in vars(instance).items():
        if name not in InstanceStandIn.PLACEMENT and (name not in before or before[name] != value):
            raise Refused(
                f"{_MUTATION_HOOK} sets {name!r} on task {task.task_id!r}, and may set only "
                f"{', '.join(InstanceStandIn.PLACEMENT)}. Set it in task_policy instead.",
                task.task_id,
            )
    return instance


def custom_weight(task: Any) -> int:
    """Airflow asks a strategy when it creates an instance, before its first try."""
    from airflow.task.priority_strategy import validate_and_load_priority_weight_strategy

    strategy = task.weight_rule
    if isinstance(strategy, str):
        try:
            strategy = validate_and_load_priority_weight_strategy(strategy)
        except ValueError:
            raise Refused(
                f"Task {task.task_id!r} has the unknown weight_rule {strategy!r}. "
                "Use 'downstream', 'upstream', 'absolute', or a strategy that a plugin registers.",
                task.task_id,
            ) from None
    instance = InstanceStandIn(task, task.priority_weight)
    vars(instance)["try_number"] = 0
    who = f"The priority strategy {type(strategy).__name__}"
    return int(instance.show_to(who, lambda: strategy.get_weight(instance)))
