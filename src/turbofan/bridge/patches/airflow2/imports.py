"""Airflow 2's modules, names and attributes. Nothing is loaded until a file asks for it."""

import importlib
import sys
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from turbofan.bridge.patches.airflow2.table import ATTRIBUTES, MODULES, NAMES
from turbofan.bridge.patches.hooks import after_import

_PACKAGES = {old.rsplit(".", depth)[0] for old in MODULES for depth in (1, 2)}


@cache
def apply() -> None:
    # Last in line, so a module that Airflow has always wins.
    sys.meta_path.append(_MovedModules())
    for module in sorted({old.rpartition(".")[0] for old in NAMES} - MODULES.keys()):
        after_import(module, _add_names)
    for path, attributes in ATTRIBUTES.items():
        module, _, class_name = path.partition(":")
        after_import(module, partial(_add_attributes, class_name, attributes))


class _MovedModules:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in MODULES and name not in _PACKAGES:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=name in _PACKAGES)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in MODULES:
            successor = importlib.import_module(MODULES[module.__name__])
            vars(module).update({k: v for k, v in vars(successor).items() if k[0] != "_"})
            vars(module)["__getattr__"] = partial(_public, successor)
            _add_names(module)


def _public(module: ModuleType, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(module, name)


def _add_names(module: ModuleType) -> None:
    own = vars(module).get("__getattr__")

    def __getattr__(name: str) -> Any:
        if path := NAMES.get(f"{module.__name__}.{name}"):
            home, _, new_name = path.rpartition(".")
            return getattr(importlib.import_module(home), new_name)
        if own:
            return own(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = __getattr__


def _add_attributes(class_name: str, attributes: Mapping[str, object], module: ModuleType) -> None:
    for name, value in attributes.items():
        setattr(getattr(module, class_name), name, value)
