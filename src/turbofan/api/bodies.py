"""What the bodies and parameters of many routes have in common."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Query
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, field_validator

from turbofan.errors import Invalid

ANY = "~"
"""In a path, every DAG, run or task."""


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("this date is outside the years 1 to 9999") from None


Moment = Annotated[datetime, AfterValidator(_in_utc)]
"""UTC unless it names a zone."""
ZonedMoment = Annotated[AwareDatetime, AfterValidator(_in_utc)]
Integer = Annotated[int, Field(ge=-(2**31), lt=2**31)]
Note = Annotated[str, Field(max_length=1000)]
Slots = Annotated[int, Field(ge=-1, lt=2**31)]
UpdateMask = Annotated[list[str] | None, Query()]


def unsupported(reason: str, *harmless: object) -> AfterValidator:
    """For a field of Airflow's API that is accepted only when it asks for nothing."""

    def refuse(value: Any) -> Any:
        if value is not None and value not in harmless:
            raise ValueError(f"{reason}. Leave this field out")
        return value

    return AfterValidator(refuse)


NoTeam = Annotated[Any, unsupported("Turbofan has no teams")]
NoPartition = Annotated[Any, unsupported("Turbofan has no asset partitions")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @field_validator("*")
    @classmethod
    def _storable(cls, value: Any) -> Any:
        if isinstance(value, str) and "\0" in value:
            raise ValueError("text cannot contain a NUL character")
        return value

    def changes(self, mask: Collection[str] | None) -> dict[str, Any]:
        """The fields that were sent and, if there is an update mask, that it names."""
        sent = self.model_dump(by_alias=True, exclude_unset=True)
        if not mask:
            return sent
        wanted = {name.strip() for names in mask for name in names.split(",")}
        known = [field.alias or name for name, field in type(self).model_fields.items()]
        if unknown := wanted.difference(known):
            raise Invalid(
                f"update_mask names {min(unknown)[:100]!r}, which is not one of {', '.join(known)}."
            )
        return {name: value for name, value in sent.items() if name in wanted}


def unless_any(name: str) -> str | None:
    return None if name == ANY else name
