"""Checking a run's conf against its DAG's params."""

from datetime import datetime
from typing import Any

import msgspec

from turbofan.core.spec import DagSpec, ParamSpec
from turbofan.errors import Invalid
from turbofan.settings import Settings

MAX_CONF_BYTES = 1024 * 1024


def check(settings: Settings, spec: DagSpec, conf: dict[str, Any]) -> None:
    if (size := len(msgspec.json.encode(conf))) > MAX_CONF_BYTES:
        raise Invalid(f"The conf has {size:,} bytes, and the limit is {MAX_CONF_BYTES:,}.")
    given = conf if settings.airflow.flag("core", "dag_run_conf_overrides_params", True) else {}
    for name, param in spec.params.items():
        if name not in given and not param.has_default:
            raise Invalid(
                f"Param '{name}' of DAG '{spec.dag_id}' has no default. "
                f'Give it a value in the conf: {{"{name}": ...}}'
            )
        if param.schema and (fault := fault_in(param, given.get(name, param.default))):
            raise Invalid(
                f"Param '{name}' of DAG '{spec.dag_id}' is invalid: {fault}. "
                "Give it a fitting value in the conf."
            )


def fault_in(param: ParamSpec, value: Any) -> str | None:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    formats = jsonschema.FormatChecker()
    # jsonschema lets any date-time pass, so the DAG's own default has never been held to one.
    if value != param.default:
        formats.checks("date-time", ValueError)(_is_date_time)
    try:
        # An empty registry keeps a `$ref` from making the scheduler fetch a URL.
        jsonschema.validate(value, param.schema, format_checker=formats, registry=Registry())
    except jsonschema.ValidationError as error:
        return str(error.message[:500])
    except (jsonschema.SchemaError, Unresolvable) as error:
        return f"its own schema is wrong ({str(error).splitlines()[0]})"
    return None


def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or bool(datetime.fromisoformat(value.upper()))
