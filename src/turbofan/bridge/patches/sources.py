"""A function that runs in another interpreter, container or pod is sent there as it is written.

Airflow drops each line that starts with `#` and removes the indentation from the others, inside
strings too. Here the text stays whole, and an indented function goes in an `if True:` block.
"""

import inspect
from typing import Any

from turbofan.bridge import sdk


def of_operator(_: Any) -> Any:
    return _source


def of_decorated(_: Any) -> Any:
    return lambda operator: sdk.remove_task_decorator(
        _source(operator), operator.custom_operator_name
    )


def _source(operator: Any) -> str:
    source = inspect.getsource(operator.python_callable)
    return f"if True:\n{source}" if source[0] in " \t" else source
