"""A param without a schema, as each key of a run's conf is, takes any value.

The SDK has jsonschema check the empty schema against its metaschema, up to twice for each key
and task, which is a third of a small task's time.
"""

import functools
from typing import Any

from airflow.sdk.definitions.param import Param

from turbofan.bridge.sdk import NOTSET, is_arg_set


def without_empty_check(resolve: Any) -> Any:
    @functools.wraps(resolve)
    def resolve_quickly(self: Param, value: Any = NOTSET, suppress_exception: bool = False) -> Any:
        if self.schema == {} and value is NOTSET and is_arg_set(self.value):
            return self.value
        return resolve(self, value, suppress_exception)

    return resolve_quickly
