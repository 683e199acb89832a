"""Turns a DAG's params into form fields, and what was typed back into values."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, Literal

from msgspec.structs import replace

from turbofan.core.spec import ParamSpec
from turbofan.masking import places
from turbofan.masking.finding import is_secret
from turbofan.masking.names import Sensitive
from turbofan.scheduler.runs.params import fault_in
from turbofan.web import text as texts
from turbofan.web.forms import Form
from turbofan.web.secret_text import SecretText

Kind = Literal[
    "choice",
    "several",
    "flag",
    "number",
    "text",
    "lines",
    "secret",
    "json",
    "date",
    "time",
    "date-time",
]

_KINDS: dict[str, Kind] = {
    "boolean": "flag",
    "integer": "number",
    "number": "number",
    "string": "text",
}
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
_PICKED: dict[Kind, re.Pattern[str]] = {
    "date": re.compile(r"\d{4}-\d\d-\d\d"),
    "time": re.compile(r"\d\d:\d\d:\d\d"),
    "date-time": re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:[\d.]+)?(Z|[+-]\d\d:\d\d)"),
}
"""The formats that have a picker, and the defaults that it can show."""
_NUMBER = re.compile(r"[+-]?([0-9]{1,400}\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


@dataclass(frozen=True)
class ParamField:
    key: str
    param: ParamSpec
    kind: Kind
    sensitive: Sensitive

    @property
    def name(self) -> str:
        return f"param.{self.key}"

    @property
    def label(self) -> str:
        return str(self.param.schema.get("title") or self.key)

    @property
    def hint(self) -> str:
        if described := self.param.schema.get("description_md"):
            return texts.markdown(str(described))
        return str(self.param.description or "")

    @property
    def placeholder(self) -> str:
        has_secret_default = self.kind == "secret" and self.param.has_default
        return "Leave empty for the default" if has_secret_default else ""

    @property
    def options(self) -> list[tuple[str, str]]:
        """Each value as JSON, with its label."""
        labels = self.param.schema.get("values_display", {})
        if self.kind == "several":
            values = [*_offered_items(self.param), *(self.param.default or ())]
        else:
            values = self.param.schema.get("enum", [True, False])
        options = {json.dumps(v): str(labels.get(str(v), v)) for v in values if v is not None}
        if self.kind == "choice" and not fault_in(self.param, None):
            return [("", ""), *options.items()]
        if self.kind == "choice" and self.param.default is None:
            return [("", "Choose one"), *options.items()]
        return list(options.items())

    @property
    def initial_items(self) -> list[str]:
        return [json.dumps(item) for item in self.param.default or ()]

    @property
    def initial(self) -> str | bool | None:
        default = self.param.default
        if default is None or self.kind == "secret" or self.with_secrets:
            return None
        if self.kind == "flag":
            return bool(default)
        if self.kind in ("text", "lines", *_PICKED):
            return str(default)
        if self.kind == "json":
            return self._default_as_json
        return json.dumps(default)

    @cached_property
    def with_secrets(self) -> SecretText | None:
        """The field for a default that is JSON with secrets in it."""
        if self.kind != "json" or self.param.default is None:
            return None
        find = partial(places.in_setting, self.sensitive, name=self.key)
        text = SecretText(self.name, self._default_as_json, find)
        return text if text.places else None

    def keeps_secret_default(self, form: Form) -> bool:
        """Then it stays out of the run's conf, which is stored in the clear."""
        if self.with_secrets:
            return self.with_secrets.read(form) == self._default_as_json
        return self.kind == "secret" and bool(self.param.default) and not form[self.name]

    def read(self, form: Form) -> Any:
        value = self._typed(form)
        if fault := fault_in(self._held_to_type, value):
            if value is None:
                form.reject(self.name, "This is required.")
            elif self.kind == "secret" or self.with_secrets:
                form.reject(self.name, "This does not fit the param's schema.")
            else:
                form.reject(self.name, f"{fault}.")
        return value

    @property
    def _default_as_json(self) -> str:
        return json.dumps(self.param.default, indent=2, ensure_ascii=False)

    @property
    def _held_to_type(self) -> ParamSpec:
        """A plain default says what type the DAG expects."""
        if self.param.schema or self.param.default is None:
            return self.param
        return replace(self.param, schema={"type": _types(self.param)[0]})

    @property
    def _nullable(self) -> bool:
        return "null" in _types(self.param) or None in self.param.schema.get("enum", ())

    def _typed(self, form: Form) -> Any:
        typed = form[self.name]
        match self.kind:
            case "flag":
                return form.flag(self.name)
            case "secret" if not typed:
                return self.param.default
            case "text" | "lines" | "secret":
                keeps_empty = self.param.has_default and not self._nullable
                return typed if typed or keeps_empty or self.param.default == "" else None
            case "number" if typed.strip():
                return self._number(form, typed.strip())
            case "several":
                return self._several(form)
            case "date":
                return typed or None
            case "time":
                # A browser leaves out seconds that are zero.
                return f"{typed}:00" if typed.count(":") == 1 else typed or None
            case "date-time":
                return self._date_time(form)
            case "json" if self.with_secrets:
                form.fill({self.name: self.with_secrets.read(form)})
                return form.json(self.name)
            case _:
                return form.json(self.name)

    def _number(self, form: Form, typed: str) -> float | None:
        default = self.param.default
        if not _NUMBER.fullmatch(typed) or math.isinf(float(typed)):
            form.reject(self.name, "Enter a number.")
            return None
        number = Decimal(typed)
        if "integer" in _types(self.param):
            is_whole = number == int(number)
        else:
            is_whole = typed.lstrip("+-").isdigit() and not isinstance(default, float)
        return int(number) if is_whole else float(number)

    def _several(self, form: Form) -> Any:
        chosen = form.every(self.name)
        if set(chosen) == set(self.initial_items) and self.param.has_default:
            return self.param.default
        return [json.loads(value) for value, _ in self.options if value in chosen]

    def _date_time(self, form: Form) -> Any:
        instant, default = form.instant(self.name), self.param.default
        if default and instant and instant.replace(microsecond=0) == _to_the_second(default):
            return default
        return instant and instant.isoformat()


def param_fields(params: Mapping[str, ParamSpec], sensitive: Sensitive) -> list[ParamField]:
    fields = []
    for key, param in params.items():
        own = sensitive.including(key) if is_secret(param) else sensitive
        fields.append(ParamField(key, param, _kind(param, own.matches(key)), own))
    return fields


def _types(param: ParamSpec) -> list[str]:
    """A param without a type, such as a plain value, is edited as what its default is."""
    if "type" not in param.schema:
        guessed = _TYPES.get(type(param.default), "object")
        return ["string", "null"] if param.default is None else [guessed]
    types = param.schema["type"]
    return [types] if isinstance(types, str) else list(types)


def _offered_items(param: ParamSpec) -> list[Any]:
    """The fixed choices of a list. Airflow's form takes its `examples` for them too."""
    items = param.schema.get("items")
    offered = (items.get("enum") if isinstance(items, dict) else None) or param.schema.get(
        "examples"
    )
    if "array" not in _types(param) or not isinstance(offered, list):
        return []
    return [] if any(isinstance(item, dict | list) for item in offered) else offered


def _to_the_second(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(microsecond=0)


def _kind(param: ParamSpec, is_sensitive: bool) -> Kind:
    types = _types(param)
    real = {_KINDS.get(name, "json") for name in types if name != "null"}
    kind = real.pop() if len(real) == 1 else "json"
    if "enum" in param.schema or (kind == "flag" and "null" in types):
        return "choice"
    if _offered_items(param) and isinstance(param.default, list | None) and not is_sensitive:
        return "several"
    if kind == "text" and is_sensitive:
        return "secret"
    for picked, shape in _PICKED.items():
        is_shown = param.default is None or shape.fullmatch(str(param.default))
        if kind == "text" and param.schema.get("format") == picked and is_shown:
            return picked
    if kind == "text" and (param.schema.get("format") == "multiline" or "\n" in str(param.default)):
        return "lines"
    return kind
