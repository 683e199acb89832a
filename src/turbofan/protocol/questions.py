"""Answering the question of a human-in-the-loop task."""

from typing import Any

from turbofan.protocol.messages import Change
from turbofan.protocol.work import InstanceKey


class AnswerQuestion(Change[None]):
    key: InstanceKey
    chosen_options: tuple[str, ...]
    params_input: dict[str, Any] = {}
    try_number: int | None = None
    """The try whose question was shown. An answer to it is not taken for a later try's."""
