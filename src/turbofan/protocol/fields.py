"""Refusing a request that has a field which Turbofan does not know.

A newer Task SDK may add a field, such as a filter. To ignore it would give a wrong answer.
"""

from collections.abc import Container, Mapping
from typing import Any

from turbofan.errors import Invalid


def refuse_unknown(body: Mapping[str, Any], known: Container[str]) -> None:
    """A field that is `None` or `False` asks for nothing, so it may be unknown."""
    for name, value in body.items():
        if name not in known and name != "type" and value is not None and value is not False:
            raise Invalid(
                f"Turbofan does not support {name!r} in the request {body.get('type')}. "
                "Do without that option, or use a Turbofan made for this version of Airflow."
            )
