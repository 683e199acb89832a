"""The dialect of a file that a test imports by itself, or that is run as a script."""

import linecache
import os
import sys
import traceback
from functools import cache

from turbofan.bridge.parse.describe import dialects
from turbofan.bridge.parse.origins import is_users
from turbofan.bridge.patches.airflow2.dialect import Evidence

_PYTEST = f"{os.sep}_pytest{os.sep}"


def evidence_of_caller() -> Evidence:
    """Of the team's module that is being imported, or else of the test that is running."""
    file = ""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if _PYTEST in code.co_filename:
            break
        if is_users(code.co_filename):
            file = code.co_filename
            if code.co_name == "<module>":
                break
    return _evidence_of(file)


@cache
def _evidence_of(file: str) -> Evidence:
    with dialects.deciding("".join(linecache.getlines(file))) as evidence:
        return evidence
