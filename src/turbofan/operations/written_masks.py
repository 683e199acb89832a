"""Refusing a mask that someone has read and now writes back, since a task would get it as data.

Ordinary text may have three stars in it too. So they count as the mask only where they stand in a
secret's place: as a whole string, as a URL's password, under a sensitive name in JSON, or in a
value that replaces one which is shown with a mask. Data with no stars in it costs no query.
"""

from collections.abc import Iterator
from typing import Any

from turbofan.errors import Invalid
from turbofan.masking import finding, places
from turbofan.masking.names import MASK
from turbofan.operations.actor import Actor
from turbofan.operations.masking import masker_of
from turbofan.store.queries.runs import RUNS

RECENT_RUNS = 100
"""A new conf is compared with those of this many runs, from which it may have been copied."""


def refuse_in_data(
    actor: Actor, what: str, value: Any, stored: Any = None, run_pk: int | None = None
) -> None:
    """`stored` is the value that this one replaces, in the run with that primary key."""
    ordinary = set(_starred(stored))
    starred = set(_starred(value)) - ordinary
    if any(_is_in_place_of_secret(actor, text) for text in starred):
        raise _refusal(what)
    if stored and starred:
        shown = masker_of(actor.backend, [run_pk] if run_pk else ()).value(stored)
        if set(_starred(shown)) - ordinary - {MASK}:
            raise _refusal(what)


def refuse_in_conf(actor: Actor, dag_id: str, conf: dict[str, Any]) -> None:
    if not (names := [name for name, value in conf.items() if any(_starred(value))]):
        return
    with actor.backend.read() as connection:
        runs = RUNS.where(dag_id=dag_id).order_by("-id").fetch(connection, RECENT_RUNS)
    for name in names:
        what = f"{name!r} in the conf"
        refuse_in_data(actor, what, conf[name])
        for run in runs:
            refuse_in_data(actor, what, conf[name], run.conf.get(name), run.id)


def _starred(value: Any) -> Iterator[str]:
    """The strings and keys that have three stars in a row."""
    pending = [value] if MASK in finding.as_text(value) else []
    while pending:
        match pending.pop():
            case str(text) if MASK in text:
                yield text
            case dict(entries):
                pending += [*entries, *entries.values()]
            case list(entries):
                pending += entries


def _is_in_place_of_secret(actor: Actor, text: str) -> bool:
    found = places.in_output(actor.backend.sensitive, text)
    return MASK in (text, *places.contents(text, found))


def _refusal(what: str) -> Invalid:
    return Invalid(
        f"There is a {MASK} in {what}. That is the mask for a secret, and a task would get it in "
        "place of the secret. Give the real value, which the API shows to an admin."
    )
