"""What all requests to the UI share: the backend, the templates and some caches."""

import time
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import jinja2

from turbofan import __version__
from turbofan.core.reasons import Ref
from turbofan.core.spec import DEFAULT_POOL
from turbofan.core.states import FINISHED
from turbofan.errors import Conflict, NotFound
from turbofan.operations.backend import Backend
from turbofan.operations.logins import Authenticator
from turbofan.operations.rollup import RunRollup
from turbofan.protocol.messages import Repeatable
from turbofan.web import text, urls
from turbofan.web.graph import Direction, Drawing, draw_to_fit
from turbofan.web.live import Feed
from turbofan.web.outline import Folds
from turbofan.web.periods import PRESETS

if TYPE_CHECKING:
    from turbofan.web.sso import SingleSignOn

R = TypeVar("R")

ANSWERS_KEPT_S = 2


class Site:
    """Its methods block, and are safe from any thread."""

    def __init__(self, backend: Backend, auth: Authenticator, sso: "SingleSignOn | None") -> None:
        self.backend = backend
        self.auth = auth
        self.sso = sso
        self.feed = Feed(backend.database)
        self.templates = _templates()
        self.drawing = lru_cache(32)(self._draw)
        self.tally = lru_cache(256)(self._count)
        self._answers: tuple[object, dict[str, Any]] = (None, {})

    def ask(self, question: Repeatable[R], revision: int) -> R | None:
        """The scheduler's answer, which all browsers share until something changes.

        `None` if the thing has gone since the page read the store.
        """
        era = (revision, time.monotonic() // ANSWERS_KEPT_S)
        kept_for, answers = self._answers
        if kept_for != era:
            answers = {}
            self._answers = (era, answers)
        key = repr(question)
        if key not in answers:
            started = time.monotonic()
            with suppress(NotFound, Conflict):
                answers[key] = self.backend.ask(question)
            self.feed.charge(time.monotonic() - started)
        answer: R | None = answers.get(key)
        return answer

    def _draw(self, version_id: int, folds: Folds, direction: Direction | None) -> Drawing:
        return draw_to_fit(self.backend.definition(version_id).spec, folds, direction)

    def _count(self, run: int, _revision: int) -> RunRollup:
        return RunRollup.read(self.backend, run)


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("turbofan.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (
        text.words,
        text.number,
        text.plural,
        text.duration,
        text.time,
        text.clipped,
        text.summary,
        text.progress,
        text.ds,
    )
    more_filters = (text.explanation, text.abridged, text.pretty, text.markdown, text.python_lines)
    environment.filters.update({each.__name__: each for each in (*filters, *more_filters)})
    environment.globals.update(
        urls=urls,
        took=text.took,
        seconds_taken=text.seconds_taken,
        Ref=Ref,
        PRESETS=PRESETS,
        DEFAULT_POOL=DEFAULT_POOL,
        version=__version__,
        FINISHED=FINISHED,
    )
    return environment
