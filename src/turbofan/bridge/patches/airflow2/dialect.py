"""Whether a DAG file means what it would on Airflow 2, or on Airflow 3.

A file that imports `airflow.sdk` never ran on Airflow 2, so its dialect is 3. Any other file that
loads only because of an Airflow 2 spelling has dialect 2. `TURBOFAN_DIALECT` decides the rest.

`parse.describe.dialects` finds the imports in the source, and the patches report each old argument
and attribute as the file uses it. So the answer is final only once the file has run.
"""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from turbofan.core.spec import Dialect
from turbofan.settings import AirflowConfig, configured_dialect

CONFIG = AirflowConfig(os.environ)
"""Unlike Airflow's own `conf`, this has none of Airflow 3's defaults."""

_EVIDENCE = "_turbofan_evidence"


@dataclass
class Evidence:
    """What one file has shown."""

    imports_sdk: bool = False
    has_old_spelling: bool = False

    @property
    def dialect(self) -> Dialect | None:
        """`None` when neither the file nor the setting says."""
        if self.imports_sdk:
            return 3
        return 2 if self.has_old_spelling else configured_dialect(os.environ)


_current = Evidence()
_is_loading = False
find_evidence: Callable[[], Evidence] | None = None
"""In a test's process, where Python's own `import` runs DAG files too, finds the running file's."""


def _of_running_file() -> Evidence | None:
    if _is_loading:
        return _current
    return find_evidence() if find_evidence else None


@contextmanager
def loading(evidence: Evidence) -> Iterator[None]:
    """The DAGs that are made meanwhile get the dialect that this evidence comes to show."""
    global _current, _is_loading
    before = _current, _is_loading
    _current, _is_loading = evidence, True
    try:
        yield
    finally:
        _current, _is_loading = before


def note_old_spelling() -> None:
    if evidence := _of_running_file():
        evidence.has_old_spelling = True


def adopt(dag: Any) -> None:
    """The DAG belongs to the file that is loading."""
    vars(dag)[_EVIDENCE] = _of_running_file() or _current


def enter(dag: Any) -> None:
    """From now on this process runs the DAG's tasks or callbacks."""
    global _current
    _current = vars(dag).get(_EVIDENCE, _current)


def as_in(dag: Any) -> AbstractContextManager[None]:
    """Meanwhile, a test's own code has the DAG's dialect."""
    return loading(vars(dag).get(_EVIDENCE, _current))


def of(dag: Any) -> Dialect | None:
    evidence: Evidence = vars(dag).get(_EVIDENCE, _current)
    return evidence.dialect


def is_old() -> bool:
    """For code that is given no DAG."""
    return (_of_running_file() or _current).dialect == 2


def may_be_old() -> bool:
    """A file that is still loading may show its first old spelling further down."""
    evidence = _of_running_file()
    return not evidence.imports_sdk if evidence else is_old()


def printing_values(text_of: Any) -> Any:
    """Airflow 2 has plain strings for states and run types, and they end up in messages."""

    @functools.wraps(text_of)
    def __str__(self: Any) -> str:
        return str(self.value if is_old() else text_of(self))

    return __str__
