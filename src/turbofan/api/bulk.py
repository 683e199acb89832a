"""Airflow's bulk requests: several actions, each on many entities, each with its own result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, Literal, Self, TypeVar

from pydantic import Field, model_validator

from turbofan.api.bodies import Body
from turbofan.api.failures import NotAllowed
from turbofan.api.routing import Document
from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.operations.actor import Actor

MAX_ENTITIES = 10_000

E = TypeVar("E", bound=Body)

_OPTIONS = {
    "create": {"action_on_existence"},
    "update": {"action_on_non_existence", "update_mask"},
    "delete": {"action_on_non_existence"},
}


class Action(Body, Generic[E]):
    action: Literal["create", "update", "delete"]
    entities: list[E | str]
    action_on_existence: Literal["fail", "skip", "overwrite"] = "fail"
    action_on_non_existence: Literal["fail", "skip"] = "fail"
    update_mask: list[str] | None = None

    @model_validator(mode="after")
    def _fits_the_action(self) -> Self:
        if extra := self.model_fields_set - {"action", "entities"} - _OPTIONS[self.action]:
            raise ValueError(f"the action {self.action!r} does not take {min(extra)}")
        if self.action != "delete" and any(isinstance(e, str) for e in self.entities):
            raise ValueError(f"the action {self.action!r} needs objects, not names")
        return self


class BulkBody(Body, Generic[E]):
    actions: list[Action[E]] = Field(max_length=MAX_ENTITIES)

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if sum(len(action.entities) for action in self.actions) > MAX_ENTITIES:
            raise ValueError(f"a request takes at most {MAX_ENTITIES:,} entities")
        return self


class Bulk(ABC, Generic[E]):
    """What the actions mean for one kind of entity."""

    noun: str

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.api = actor.backend

    @abstractmethod
    def name(self, entity: E | str) -> str: ...

    @abstractmethod
    def exists(self, entity: E | str) -> bool: ...

    @abstractmethod
    def update(self, entity: E, mask: list[str] | None) -> object: ...

    def create(self, entities: Sequence[E], overwrite: bool) -> None:
        """All or nothing."""
        raise NotAllowed(f"A {self.noun} cannot be created in a bulk request.")

    def delete(self, entity: E | str) -> None:
        raise NotAllowed(f"A {self.noun} cannot be deleted.")

    def apply(self, body: BulkBody[E]) -> Document:
        results: Document = {}
        for action in body.actions:
            result = results.setdefault(action.action, {"success": [], "errors": []})
            with _reporting(result):
                self._apply(action, result)
        return results

    def _apply(self, action: Action[E], result: Document) -> None:
        whole = [entity for entity in action.entities if not isinstance(entity, str)]
        if action.action == "create":
            if action.action_on_existence == "skip":
                whole = [entity for entity in whole if not self.exists(entity)]
            self.create(whole, action.action_on_existence == "overwrite")
            result["success"] += map(self.name, whole)
        elif action.action == "update":
            self._each(action, whole, lambda e: self.update(e, action.update_mask), result)
        else:
            self._each(action, action.entities, self.delete, result)

    def _each(
        self,
        action: Action[E],
        entities: Sequence[E | str],
        change: Callable[..., object],
        result: Document,
    ) -> None:
        found = [(entity, self.exists(entity)) for entity in entities]
        missing = [self.name(entity) for entity, exists in found if not exists]
        if missing and action.action_on_non_existence == "fail":
            raise NotFound(f"There is no {self.noun} {', '.join(map(repr, missing[:20]))}.")
        for entity in (entity for entity, exists in found if exists):
            with _reporting(result):
                change(entity)
                result["success"].append(self.name(entity))


@contextmanager
def _reporting(result: Document) -> Iterator[None]:
    try:
        yield
    except (Invalid, NotFound, Conflict) as error:
        result["errors"].append({"error": str(error), "status_code": error.http_status})
