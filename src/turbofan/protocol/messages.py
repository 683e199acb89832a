"""The kinds of message. A subclass registers itself under its name."""

from typing import (
    Any,
    ClassVar,
    Generic,
    Literal,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
)

from msgspec import Struct

R = TypeVar("R")

Face = Literal["cli", "rest_api", "ui"]

REGISTRY: dict[str, type["Message"]] = {}


@dataclass_transform(frozen_default=True)
class Message(Struct, frozen=True):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        REGISTRY[cls.__name__] = cls


class Order(Message):
    """From the scheduler to a worker. Sent after the commit that decided it, with no reply."""


class Call(Message, Generic[R]):
    """To the scheduler, which replies with an `R` once the effects are committed."""

    repeatable: ClassVar[bool] = False
    """Safe to apply twice, so it is sent again when a scheduler dies before replying."""

    @classmethod
    def reply_type(cls) -> Any:
        bases = (b for c in cls.__mro__ for b in vars(c).get("__orig_bases__", ()))
        return next(get_args(base)[0] for base in bases if get_origin(base) is not None)


class Repeatable(Call[R]):
    repeatable = True


class Author(Struct, frozen=True):
    name: str | None
    face: Face


class Change(Call[R], kw_only=True):
    """A change that a user can make. The commit that applies it also adds it to the audit log."""

    author: Author | None = None
    """`None` when no user is behind it, as when a task triggers a run."""


class RepeatableChange(Change[R]):
    repeatable = True
