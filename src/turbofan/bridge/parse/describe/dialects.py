"""What the imports of a DAG file, and of the team's modules that it uses, say about its dialect.

An import in a `try` or an `if` says nothing, since that is how a file serves both Airflows.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from turbofan.bridge.parse.origins import is_users
from turbofan.bridge.patches.airflow2 import dialect
from turbofan.bridge.patches.airflow2.dialect import Evidence
from turbofan.bridge.patches.airflow2.table import MODULES, NAMES

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@contextmanager
def deciding(source: str) -> Iterator[Evidence]:
    """Run the file that has this source inside. Its DAGs then have their final dialect."""
    evidence, imports = Evidence(), _imports(source, "")
    _weigh(imports, evidence)
    with dialect.loading(evidence):
        yield evidence
    _weigh(imports, evidence)
    waiting, seen = list(imports), set()
    while waiting and not evidence.imports_sdk:
        name = waiting.pop()
        if name not in seen:
            seen.add(name)
            imports = _imports_of_own(sys.modules.get(name))
            _weigh(imports, evidence)
            waiting += imports


def _weigh(imports: dict[str, bool], evidence: Evidence) -> None:
    for name, is_at_top in imports.items():
        if name == "airflow.sdk":
            evidence.imports_sdk = True
        # An import in a function keeps Airflow 3 from loading the file only if it has run.
        elif (name in MODULES or name in NAMES) and (is_at_top or name in sys.modules):
            evidence.has_old_spelling = True


def _imports_of_own(module: Any) -> dict[str, bool]:
    spec = getattr(module, "__spec__", None)
    if not (spec and spec.has_location and is_users(spec.origin)):
        return {}
    return _imports(spec.loader.get_source(spec.name) or "", spec.parent)


def _imports(source: str, package: str) -> dict[str, bool]:
    """Each dotted name and the packages above it, with whether it is imported outside functions."""
    found: dict[str, bool] = {}
    # Running the file meets the same errors, and reports them.
    with suppress(SyntaxError, ImportError):
        for name, is_at_top in _in_block(ast.parse(source).body, package, True):
            while name:
                found[name] = found.get(name, False) or is_at_top
                name = name.rpartition(".")[0]
    return found


def _in_block(block: list[ast.stmt], package: str, is_at_top: bool) -> Iterator[tuple[str, bool]]:
    for node in block:
        if isinstance(node, ast.Import):
            yield from ((alias.name, is_at_top) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{module}.{alias.name}", is_at_top) for alias in node.names)
        elif isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.With, ast.For)):
            is_deferred = isinstance(node, _FUNCTIONS)
            yield from _in_block(node.body, package, is_at_top and not is_deferred)
