"""Rendering for many items: compile a template once, and leave plain values alone."""

import os
from functools import lru_cache
from typing import Any

from airflow.sdk import BaseOperator

from turbofan.bridge import sdk
from turbofan.stream.copies import SCALARS


class Templates:
    def __init__(self, task: BaseOperator, operator_class: type[BaseOperator]) -> None:
        environment: Any = task.dag.get_template_env()
        environment.from_string = lru_cache(256)(environment.from_string)
        environment.get_template = lru_cache(256)(environment.get_template)
        self._environment = environment
        self._fields = operator_class.template_fields
        self._extensions = tuple(operator_class.template_ext)
        self._is_native = sdk.renders_native(task)
        starts = (
            environment.block_start_string,
            environment.variable_start_string,
            environment.comment_start_string,
            environment.line_statement_prefix,
            environment.line_comment_prefix,
        )
        # Jinja also rewrites line ends, and drops the last one.
        line_ends = ("\r",) if environment.newline_sequence == "\n" else ("\r", "\n")
        self._marks = (*filter(None, starts), *line_ends)
        self._endings = (*self._extensions, "\n")

    def may_change(self, value: Any) -> bool:
        """False only if rendering would give an equal value."""
        kind = type(value)
        if kind is str:
            return (
                self._is_native
                or value.endswith(self._endings)
                or any(mark in value for mark in self._marks)
            )
        if kind in SCALARS:
            return False
        if kind is dict:
            return any(map(self.may_change, value.values()))
        if kind in (list, tuple, set):
            return any(map(self.may_change, value))
        return (
            isinstance(value, str | dict | list | tuple | set | os.PathLike)
            or hasattr(value, "resolve")
            or hasattr(value, "template_fields")
        )

    def render(self, operator: BaseOperator, context: Any, verbatim: set[int]) -> None:
        """Render the operator's fields, but not the objects whose ids are in `verbatim`."""
        sdk.render_fields(operator, self._fields, context, self._environment, verbatim)
