"""Reading which callbacks, e-mails and listeners have failed."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from turbofan.logs import LogLine, parse_lines
from turbofan.operations.backend import Backend
from turbofan.operations.masking import masker_of
from turbofan.store.runs.callback_failures import CallbackFailure


@dataclass(frozen=True)
class ShownFailure:
    failure: CallbackFailure
    lines: list[LogLine]


def masked(backend: Backend, failures: Sequence[CallbackFailure]) -> list[ShownFailure]:
    """With the secrets that have become known since they were stored."""
    if not failures:
        return []
    masker = masker_of(backend, (failure.run for failure in failures))
    return [
        ShownFailure(
            replace(failure, error=masker.text(failure.error), log=""),
            [line for line in parse_lines(failure.log, masker) if not line.event.startswith("::")],
        )
        for failure in failures
    ]
