"""The settings that say which classes an XCom may be read as.

Airflow compiles each glob as a regular expression, only to match it as a glob afterwards. So a
glob such as `*` or `*.Order` raises `re.error`, which names no setting, in every task.
"""

import re
from fnmatch import fnmatch
from functools import cache
from typing import Any

from airflow.sdk.configuration import conf

from turbofan.errors import Invalid

_SETTING = "allowed_deserialization_classes"


def as_globs(_match_glob: Any) -> Any:
    @cache
    def match_glob(classname: str) -> bool:
        return any(fnmatch(classname, glob) for glob in conf.get("core", _SETTING).split())

    return match_glob


def naming_the_setting(get_patterns: Any) -> Any:
    @cache
    def get_regexp_patterns() -> Any:
        try:
            return get_patterns()
        except re.error as error:
            raise Invalid(
                f"[core] {_SETTING}_regexp has {error.pattern!r}, which is not a regular "
                f"expression: {error}. A glob belongs in [core] {_SETTING}."
            ) from None

    return get_regexp_patterns
