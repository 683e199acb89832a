"""The period that a list's filters name: a preset, two dates, or a preset with one end moved."""

from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from turbofan import clock
from turbofan.web.forms import Form

PRESETS = {
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "today": "Today",
    "yesterday": "Yesterday",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
}
_HOURS = {"1h": 1, "24h": 24, "7d": 7 * 24, "30d": 30 * 24}


def period(form: Form) -> tuple[datetime | None, datetime | None]:
    """Both ends are included."""
    after = before = None
    preset = form.choice("range", list(PRESETS))
    if preset in _HOURS:
        after = clock.now() - timedelta(hours=_HOURS[preset])
    elif preset:
        after = (
            clock.now().astimezone(_zone(form)).replace(hour=0, minute=0, second=0, microsecond=0)
        )
        if preset == "yesterday":
            after, before = after - timedelta(days=1), after - timedelta.resolution
    return form.instant("after") or after, form.instant("before", is_end=True) or before


def _zone(form: Form) -> tzinfo:
    try:
        return ZoneInfo(form["zone"] or "UTC")
    except (ZoneInfoNotFoundError, OSError, ValueError):
        form.reject("range", f"The time zone {form['zone']!r} is not known.")
        return UTC
