"""A call's context, in which its item looks like a mapped task instance of its own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from inspect import Parameter
from typing import Any
from uuid import UUID, uuid5

from turbofan.bridge.values.decoding import decode
from turbofan.bridge.values.encoding import encode
from turbofan.stream.arguments import substitute
from turbofan.stream.copies import SCALARS, fresh
from turbofan.stream.item.item import RETURN_KEY, Item, StepCall
from turbofan.stream.plan.pipeline import ItemArgument, Pipeline
from turbofan.stream.storage.digests import digest

NOTHING: Any = object()


@dataclass(frozen=True)
class Scope:
    """What the calls of one step have in common."""

    context: Any
    fixed_digest: bytes
    """Of the arguments that they share."""
    task_id: str | None = None
    pipeline: Pipeline | None = None
    numbers: Mapping[str, int] = field(default_factory=dict)
    """Of the pipeline's steps, by task id."""


def call_context(scope: Scope, call: StepCall) -> dict[str, Any]:
    shared = scope.context
    context = dict(shared)
    context["ti"] = context["task_instance"] = ti = ItemTaskInstance(scope, call, context)
    context["params"] = fresh(shared["params"])
    context["task_reschedule_count"] = 0
    context["task_state_store"] = ItemState(
        shared["task_state_store"], call.item, scope.fixed_digest
    )
    if scope.task_id:
        context["try_number"] = ti.try_number
        if key := shared.get("task_instance_key_str"):
            own = f"__{shared['ti'].task_id}__"
            context["task_instance_key_str"] = key.replace(own, f"__{scope.task_id}__", 1)
    return context


def tries_of(call: StepCall, ti: Any) -> tuple[int, int]:
    """Its `try_number` and `max_tries`. A step counts its own for each item."""
    if track := call.item.track:
        return track.tries[call.step] + 1, track.max_tries[call.step]
    return ti.try_number, ti.max_tries


def item_argument(item: Item, argument: ItemArgument) -> Any:
    """The value that the function of a streamed group has for this item."""
    value = item.arguments.get(argument.name, argument.default)
    if type(value) in SCALARS:
        return value
    if value is Parameter.empty:
        raise TypeError(f"The item has no value for the group's argument {argument.name!r}.")
    return substitute(fresh(value), lambda resolved: resolved.resolve({}))


def step_xcom(item: Item, pipeline: Pipeline, step: int, key: str) -> Any:
    """What a step has stored for this item, or `NOTHING`."""
    assert item.track
    if (success := item.track.success(step)) is None:
        return NOTHING
    if key == RETURN_KEY:
        return NOTHING if success.value is None else decode(success.value)
    if success.value and pipeline.steps[step].operator.multiple_outputs:
        returned: Any = decode(success.value)
        if key in returned:
            return returned[key]
    return decode(success.xcoms[key]) if key in success.xcoms else NOTHING


class ItemTaskInstance:
    """The task instance, but with the item's index and the call's operator and XComs."""

    def __init__(self, scope: Scope, call: StepCall, context: dict[str, Any]) -> None:
        self._ti = scope.context["ti"]
        self._scope = scope
        self._call = call
        self._context = context
        self.task_id = scope.task_id or self._ti.task_id
        self.map_index = call.item.index
        self.try_number, self.max_tries = tries_of(call, self._ti)
        self.first_poke_at: datetime | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "_ti":  # while a copy is being made
            raise AttributeError(name)
        return self._context["task"] if name == "task" else getattr(self._ti, name)

    @property
    def id(self) -> UUID:
        """Its own, since users name temporary files and idempotency keys after it."""
        return uuid5(self._ti.id, f"{self._scope.task_id or ''}{self.map_index}")

    def __repr__(self) -> str:
        return f"<Item {self.map_index} of {self._ti.dag_id}.{self.task_id} {self._ti.run_id}>"

    def item_argument(self, name: str) -> Any:
        assert self._scope.pipeline
        return item_argument(self._call.item, self._scope.pipeline.arguments[name])

    def get_template_context(self) -> dict[str, Any]:
        return self._context

    def render_templates(self, context: Any = None, jinja_env: Any = None) -> Any:
        self.task.render_template_fields(context or self._context, jinja_env)
        return self.task

    def get_first_reschedule_date(self, context: Any) -> datetime | None:
        return self.first_poke_at

    def xcom_push(self, key: str, value: Any) -> None:
        if not isinstance(key, str) or not key:
            raise TypeError(f"An XCom's key must be a string that is not empty, not {key!r}.")
        if self._call.xcoms is None:
            self._call.xcoms = {}
        self._call.xcoms[key] = encode(value)

    async def axcom_push(self, key: str, value: Any) -> None:
        self.xcom_push(key, value)

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        include_prior_dates: bool = False,
        **options: Any,
    ) -> Any:
        ids = task_ids if task_ids is None or isinstance(task_ids, str) else list(task_ids)
        if not self._includes_own(ids, dag_id, include_prior_dates, options):
            return self._ti.xcom_pull(ids, dag_id, key, include_prior_dates, **options)
        if isinstance(ids, list):
            return [self.xcom_pull(each, dag_id, key, **options) for each in ids]
        if ids in (None, self.task_id):
            value = decode((self._call.xcoms or {}).get(key))
        else:
            assert ids and self._scope.pipeline
            value = step_xcom(self._call.item, self._scope.pipeline, self._scope.numbers[ids], key)
        return options.get("default") if value is None or value is NOTHING else value

    async def axcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        include_prior_dates: bool = False,
        **options: Any,
    ) -> Any:
        ids = task_ids if task_ids is None or isinstance(task_ids, str) else list(task_ids)
        if self._includes_own(ids, dag_id, include_prior_dates, options):
            return self.xcom_pull(ids, dag_id, key, **options)
        return await self._ti.axcom_pull(ids, dag_id, key, include_prior_dates, **options)

    def _includes_own(
        self, ids: str | list[str] | None, dag_id: str | None, prior: bool, options: dict[str, Any]
    ) -> bool:
        ti, own = self._ti, self._scope.numbers.keys() or {self.task_id}
        return (
            (ids is None or not own.isdisjoint([ids] if isinstance(ids, str) else ids))
            and dag_id in (None, ti.dag_id)
            and options.get("run_id") in (None, ti.run_id)
            and not prior
        )


class ItemState:
    """The item's corner of the task state. An item with other arguments has another."""

    def __init__(self, store: Any, item: Item, fixed_digest: bytes) -> None:
        self._store = store
        self._item = item
        self._fixed_digest = fixed_digest

    def get(self, key: str, default: Any = None) -> Any:
        return self._store.get(f"{self._name}.{key}", default)

    def set(self, key: str, value: Any, **options: Any) -> None:
        # The store cannot list keys, so `clear` needs a list of its own.
        keys = self._store.get(self._name, [])
        if key not in keys:
            self._store.set(self._name, [*keys, key], **options)
        self._store.set(f"{self._name}.{key}", value, **options)

    def delete(self, key: str) -> None:
        self._store.delete(f"{self._name}.{key}")
        if others := [each for each in self._store.get(self._name, []) if each != key]:
            self._store.set(self._name, others)
        else:
            self._store.delete(self._name)

    def clear(self) -> None:
        for key in self._store.get(self._name, []):
            self._store.delete(f"{self._name}.{key}")
        self._store.delete(self._name)

    def _clear_backend_only(self) -> None:
        """The SDK calls this for a task that triggered a run. The stream's success does it."""

    @property
    def _name(self) -> str:
        return f"item-{self._item.index}-{digest(self._fixed_digest + self._item.digest).hex()}"
