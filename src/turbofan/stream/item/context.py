"""An item's context, in which it looks like a mapped task instance of its own."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any
from uuid import UUID, uuid5

from turbofan.bridge.values.decoding import decode
from turbofan.bridge.values.encoding import encode
from turbofan.stream.copies import fresh
from turbofan.stream.item.item import Item
from turbofan.stream.storage.digests import digest

RETURN_KEY = "return_value"


def item_context(shared: Any, item: Item, fixed_digest: bytes) -> dict[str, Any]:
    context = dict(shared)
    context["ti"] = context["task_instance"] = ItemTaskInstance(shared["ti"], item, context)
    context["params"] = fresh(shared["params"])
    context["task_reschedule_count"] = 0
    context["task_state_store"] = ItemState(shared["task_state_store"], item, fixed_digest)
    return context


class ItemTaskInstance:
    """The task instance, but with the item's index, operator and XComs."""

    def __init__(self, ti: Any, item: Item, context: dict[str, Any]) -> None:
        self._ti = ti
        self._item = item
        self._context = context
        self.map_index = item.index
        self.first_poke_at: datetime | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "_ti":  # while a copy is being made
            raise AttributeError(name)
        return self._context["task"] if name == "task" else getattr(self._ti, name)

    @property
    def id(self) -> UUID:
        """Its own, since users name temporary files and idempotency keys after it."""
        return uuid5(self._ti.id, str(self.map_index))

    def __repr__(self) -> str:
        return f"<Item {self.map_index} of {self._ti.dag_id}.{self._ti.task_id} {self._ti.run_id}>"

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
        if self._item.xcoms is None:
            self._item.xcoms = {}
        self._item.xcoms[key] = encode(value)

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
        value = decode((self._item.xcoms or {}).get(key))
        return options.get("default") if value is None else value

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
        ti = self._ti
        return (
            (ids is None or ti.task_id in ([ids] if isinstance(ids, str) else ids))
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
