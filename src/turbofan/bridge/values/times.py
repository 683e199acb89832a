"""The forms of dates, times and zones.

A time is stored as its clock reading and its zone. A timestamp, which is what Airflow stores,
would round it, and would move a naive time between machines in different zones.
"""

import pkgutil
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from typing import Any

from turbofan.bridge.values.forms import StoredForm, Unsendable

_ZONE_MAKERS = frozenset(
    {"datetime.timezone", "zoneinfo.ZoneInfo", "pendulum.timezone", "pendulum.FixedTimezone"}
    | {"dateutil.tz.tzutc", "dateutil.tz.tzoffset", "dateutil.tz.gettz"}
    | {"pytz.timezone", "pytz.FixedOffset"}
)


def _pickled(value: Any) -> list[Any]:
    """The arguments that a class gives pickle, and keeps in no public attribute."""
    return list(value.__reduce__()[1])


def _call_for(zone: Any) -> list[Any] | None:
    """One of `_ZONE_MAKERS` and the arguments for which it gives this zone on any machine."""
    kind = type(zone)
    match kind.__module__.partition(".")[0], kind.__name__:
        case "datetime", "timezone":
            return ["datetime.timezone", *zone.__getinitargs__()]
        case "zoneinfo", "ZoneInfo" if zone.key:
            return ["zoneinfo.ZoneInfo", zone.key]
        case "pendulum", "Timezone" if zone.key:
            return ["pendulum.timezone", zone.key]
        case "pendulum", "FixedTimezone":
            return ["pendulum.FixedTimezone", zone.offset, zone.name]
        case "dateutil", "tzutc":
            return ["dateutil.tz.tzutc"]
        case "dateutil", "tzoffset":
            return ["dateutil.tz.tzoffset", zone.tzname(None), zone.utcoffset(None)]
        case "dateutil", "tzfile" if "zoneinfo/" in (file := _pickled(zone)[1]):
            return ["dateutil.tz.gettz", file.rpartition("zoneinfo/")[2]]
        case "pytz", _ if zone.zone:
            return ["pytz.timezone", zone.zone]
        case "pytz", _:
            return ["pytz.FixedOffset", zone.utcoffset(None) // timedelta(minutes=1)]
    return None


def zone_parts(zone: Any, offset: timedelta | None = None) -> list[Any] | None:
    """A zone that only this machine or this process knows is stored as its offset."""
    if zone is None:
        return None
    if call := _call_for(zone):
        return call
    if offset is None and (offset := zone.utcoffset(None)) is None:
        raise Unsendable("its zone has no name and no fixed offset. Use a ZoneInfo")
    return ["datetime.timezone", offset]


def _zone_alone(zone: Any) -> list[Any]:
    if call := _call_for(zone):
        return call
    raise Unsendable("it is a zone that another machine could not make. Use a ZoneInfo")


def build_zone(parts: list[Any] | None) -> Any:
    if parts is None:
        return None
    maker, *arguments = parts
    if maker not in _ZONE_MAKERS:
        raise ValueError(f"{maker!r} does not make a time zone.")
    return pkgutil.resolve_name(maker)(*arguments)


def _reading(base: Any, value: Any) -> Any:
    """ISO text, with the zone, the fold and the offset's name if the text does not say all."""
    text, zone, offset = base.isoformat(value), value.tzinfo, base.utcoffset(value)
    is_offset = type(zone) is timezone and not offset.microseconds
    if not value.fold and (zone is None or (is_offset and len(zone.__getinitargs__()) == 1)):
        return text
    return [text, zone_parts(zone, offset), value.fold, base.tzname(value)]


def _build_datetime(kind: Any, data: Any) -> Any:
    if isinstance(data, str):
        at = datetime.fromisoformat(data)
    else:
        text, zone, fold, name = data
        at = _in_zone(datetime.fromisoformat(text).replace(fold=fold), build_zone(zone), name)
    if kind is datetime:
        return at
    return datetime.__new__(kind, *at.timetuple()[:6], at.microsecond, at.tzinfo, fold=at.fold)


def _in_zone(at: datetime, zone: Any, name: str | None) -> Any:
    """The same moment in any case, even if this machine has other rules for the zone."""
    candidates = [at.replace(tzinfo=zone)]
    if zone is None or type(zone) is timezone:
        return candidates[0]
    if hasattr(zone, "localize"):  # pytz has an object for each offset and name that a zone has had
        with suppress(OverflowError):
            for is_dst in (False, True):
                placed = zone.localize(at.replace(tzinfo=None), is_dst)
                candidates.append(placed.replace(fold=at.fold))
    same = [each for each in candidates if each.utcoffset() == at.utcoffset()]
    return min(same, key=lambda each: each.tzname() != name, default=at)


def _build_time(kind: Any, data: Any) -> Any:
    if isinstance(data, str):
        at = time.fromisoformat(data)
    else:
        at = time.fromisoformat(data[0]).replace(tzinfo=build_zone(data[1]), fold=data[2])
    clock = (at.hour, at.minute, at.second, at.microsecond)
    return time.__new__(kind, *clock, at.tzinfo, fold=at.fold)


def _span_parts(span: timedelta) -> list[int]:
    # pendulum's subclass gives these names another meaning.
    return [vars(timedelta)[name].__get__(span) for name in ("days", "seconds", "microseconds")]


def _relativedelta_parts(delta: Any) -> dict[str, Any]:
    parts = {name: part for name, part in vars(delta).items() if not name.startswith("_")}
    return parts | {"weekday": delta.weekday and [delta.weekday.weekday, delta.weekday.n]}


def _build_relativedelta(kind: Any, parts: Any) -> Any:
    weekday = parts["weekday"] and pkgutil.resolve_name("dateutil.relativedelta.weekday")(
        *parts["weekday"]
    )
    return kind(**parts | {"weekday": weekday})


FORMS = (
    StoredForm("datetime.datetime", lambda at: _reading(datetime, at), _build_datetime, "named"),
    StoredForm("datetime.time", lambda at: _reading(time, at), _build_time, "named"),
    StoredForm(
        "datetime.date",
        date.isoformat,
        lambda kind, text: date.__new__(kind, *date.fromisoformat(text).timetuple()[:3]),
        "named",
        version=2,
    ),
    StoredForm(
        "datetime.timedelta",
        _span_parts,
        lambda kind, parts: timedelta.__new__(kind, *parts),
        "named",
    ),
    StoredForm("datetime.tzinfo", _zone_alone, lambda _, parts: build_zone(parts), "in the data"),
    StoredForm(
        "pendulum.Interval",
        _pickled,
        lambda kind, parts: kind(*parts),
    ),
    StoredForm("dateutil.relativedelta.relativedelta", _relativedelta_parts, _build_relativedelta),
)
