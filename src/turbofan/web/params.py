"""Turns a DAG's params into form fields, and what was typed back into values."""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import msgspec

from turbofan.core.spec import DagSpec, ParamSpec
from turbofan.masking import places
from turbofan.masking.finding import is_secret
from turbofan.masking.names import Sensitive
from turbofan.scheduler.runs.params import fault_in
from turbofan.web.forms import Form
from turbofan.web.secret_text import SecretText

Kind = Literal["choice", "flag", "number", "text", "lines", "secret", "json"]

_KINDS: dict[str, Kind] = {
    "boolean": "flag",
    "integer": "number",
    "number": "number",
    "string": "text",
}
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
_EXAMPLES = {"date": "2026-01-31", "date-time": "2026-01-31T09:00:00+00:00", "time": "09:00:00Z"}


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
        return str(self.param.description or self.param.schema.get("description_md") or "")

    @property
    def placeholder(self) -> str:
        if self.kind == "secret" and self.param.has_default:
            return "Leave empty for the default"
        return _EXAMPLES.get(self.param.schema.get("format", ""), "")

    @property
    def options(self) -> list[tuple[str, str]]:
        """Each value as JSON, with its label."""
        labels = self.param.schema.get("values_display", {})
        values = self.param.schema.get("enum", [True, False, None])
        options = [(json.dumps(v), str(labels.get(str(v), v))) for v in values if v is not None]
        return (
            options
            if self.param.default is not None and not self._nullable
            else [
                ("", ""),
                *options,
            ]
        )

    @property
    def initial(self) -> str | bool | None:
        default = self.param.default
        if default is None or self.kind == "secret" or self.with_secrets:
            return None
        if self.kind == "flag":
            return bool(default)
        if self.kind in ("text", "lines"):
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
        if self.param.schema and (fault := fault_in(self.param.schema, value)):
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
                try:
                    return msgspec.json.decode(typed, type=int | float)
                except msgspec.DecodeError:
                    form.reject(self.name, "Enter a number.")
                    return None
            case "json" if self.with_secrets:
                form.fill({self.name: self.with_secrets.read(form)})
                return form.json(self.name)
            case _:
                return form.json(self.name)


def param_fields(spec: DagSpec, sensitive: Sensitive) -> list[ParamField]:
    fields = []
    for key, param in spec.params.items():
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


def _kind(param: ParamSpec, is_sensitive: bool) -> Kind:
    types = _types(param)
    real = {_KINDS.get(name, "json") for name in types if name != "null"}
    kind = real.pop() if len(real) == 1 else "json"
    if "enum" in param.schema or (kind == "flag" and "null" in types):
        return "choice"
    if kind == "text" and is_sensitive:
        return "secret"
    if kind == "text" and (param.schema.get("format") == "multiline" or "\n" in str(param.default)):
        return "lines"
    return kind
