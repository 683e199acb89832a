"""Makes the operator of a call: from what `partial()` said, or as a copy of a pipeline's step."""

import copy
import functools
from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator
from airflow.sdk.definitions.param import process_params

from turbofan.bridge import sdk
from turbofan.stream.arguments import Resolved, Resolver, substitute
from turbofan.stream.copies import SCALARS, fresh
from turbofan.stream.item.context import Scope
from turbofan.stream.item.item import StepCall
from turbofan.stream.item.templates import Templates
from turbofan.stream.plan.pipeline import Pipeline, Step
from turbofan.stream.plan.plan import StreamPlan
from turbofan.stream.plan.recipe import SETTING_NAMES, Recipe
from turbofan.stream.storage.digests import describe, digest
from turbofan.stream.storage.generators import listing_yields


class Maker(ABC):
    task: BaseOperator
    """Has the settings that all the step's calls share."""
    multiple_outputs: bool
    timeout: timedelta | None
    retry_policy: Any
    templates: Templates
    fixed: dict[str, Any]
    """The arguments that all items share. The outputs of other tasks in them are resolved."""
    scope: Scope

    @abstractmethod
    def build(self, call: StepCall) -> tuple[BaseOperator, set[int]]:
        """The call's operator, and the ids of the values that must not be rendered."""


class FromRecipe(Maker):
    def __init__(
        self, plan: StreamPlan, recipe: Recipe, context: Any, verbatim: frozenset[str], version: int
    ) -> None:
        self.task = task = plan.task
        self.recipe = recipe
        self.verbatim = verbatim
        self.multiple_outputs = recipe.multiple_outputs
        self.timeout, self.retry_policy = plan.timeout, plan.retry_policy
        self.templates = Templates(task, recipe.operator_class)

        resolve, fields = Resolver(context), recipe.operator_class.template_fields
        self.fixed = {
            name: resolve(value) if name in fields else value
            for name, value in recipe.arguments.items()
        }
        outputs = (task.do_xcom_push, recipe.multiple_outputs)
        # Airflow merges defaults into the arguments in no fixed order.
        named = dict(sorted(self.fixed.items())) if version > 1 else self.fixed
        self.scope = Scope(context, digest(describe([named, context["params"], outputs], version)))
        if function := recipe.function or self.fixed.get("python_callable"):
            self.fixed["python_callable"] = listing_yields(function)
        self._settings = recipe.settings | {
            "task_id": task.task_id,
            "dag": task.dag,
            "task_group": task.task_group,
            "params": task.params,
            "execution_timeout": plan.timeout,
            sdk.FROM_MAPPED_ARGUMENT: True,
        }

    def build(self, call: StepCall) -> tuple[BaseOperator, set[int]]:
        own = fresh(call.item.arguments)
        verbatim = {
            id(value)
            for name, value in own.items()
            if name in self.verbatim or not self.templates.may_change(value)
        }
        arguments = self._settings | fresh(self.fixed)
        if self.recipe.decorator:
            arguments["op_kwargs"] |= own
        else:
            if "params" in own:
                own["params"], extra = copy.deepcopy(self.task.params), own["params"]
                own["params"].update(extra)
            arguments |= own
        operator = self.recipe.operator_class(**arguments)
        operator.upstream_task_ids = self.task.upstream_task_ids
        operator.downstream_task_ids = self.task.downstream_task_ids
        vars(operator)["_verbatim_values"] = own  # a freed value's id could become a template's
        return operator, verbatim


class FromStep(Maker):
    def __init__(self, pipeline: Pipeline, step: Step, context: Any) -> None:
        self.task = task = step.operator.prepare_for_execution()
        self.pipeline = pipeline
        self.multiple_outputs = task.multiple_outputs
        self.timeout, self.retry_policy = task.execution_timeout, task.retry_policy
        self.templates = Templates(task, type(task))
        task.resolve_template_files()

        def resolve(each: Any) -> Any:
            return each if pipeline.varies(each) else Resolved(each, each.resolve(context))

        self.fixed = {n: substitute(getattr(task, n), resolve) for n in task.template_fields}
        for name, value in self.fixed.items():
            if value is not getattr(task, name):  # some are properties with no setter
                with suppress(AttributeError):
                    setattr(task, name, value)
        given = {n: v for n, v in sdk.init_arguments(task).items() if n not in SETTING_NAMES}
        params = params_of(task, context)
        settings = (step.name, step.parents, task.trigger_rule, task.do_xcom_push)
        described = [settings, task.multiple_outputs, sorted((given | self.fixed).items()), params]
        self.scope = Scope(
            {**context, "params": params},
            digest(describe(described)),
            task.task_id,
            pipeline,
            pipeline.numbers,
        )
        if function := vars(task).get("python_callable"):
            vars(task)["python_callable"] = listing_yields(function)
        self._own = {
            name: value
            for name, value in vars(task).items()
            if type(value) not in SCALARS and name not in _shared_attributes()
        }

    def build(self, call: StepCall) -> tuple[BaseOperator, set[int]]:
        operator = object.__new__(type(self.task))
        vars(operator).update(vars(self.task), **fresh(self._own))
        return operator, set()


@functools.cache
def _shared_attributes() -> frozenset[str]:
    """The settings that every operator has. Only its inlets and outlets change as it runs."""
    arguments: dict[str, Any] = {"task_id": "bare", sdk.FROM_MAPPED_ARGUMENT: True}
    return frozenset(vars(BaseOperator(**arguments))) - {"inlets", "outlets"}


def params_of(operator: BaseOperator, context: Any) -> dict[str, Any]:
    return process_params(operator.dag, operator, context["dag_run"].conf, suppress_exception=False)
