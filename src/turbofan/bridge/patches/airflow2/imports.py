"""Airflow 2's modules, names and attributes. Nothing is loaded until a file asks for it."""

import dis
import importlib
import sys
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from turbofan.bridge.patches.airflow2 import dialect
from turbofan.bridge.patches.airflow2.table import ATTRIBUTES, MODULES, NAMES
from turbofan.bridge.patches.hooks import Wrapper, after_import

# A provider that is not installed must stay missing.
_PACKAGES = {
    old.rsplit(".", depth)[0]
    for old in MODULES
    for depth in (1, 2)
    if not old.startswith("airflow.providers.")
}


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
            if _is_attribute_lookup(sys._getframe(1)):
                dialect.note_old_spelling()
            home, _, new_name = path.rpartition(".")
            return getattr(importlib.import_module(home), new_name)
        if own:
            return own(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = __getattr__


def _is_attribute_lookup(frame: FrameType) -> bool:
    """As in `dates.days_ago`. An import may have a fallback, so it is judged from the source."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("LOAD_ATTR", "LOAD_METHOD")


class _OldAttribute:
    """Tells the dialect that a file has used it."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __get__(self, instance: Any, owner: type) -> Any:
        if _is_attribute_lookup(sys._getframe(1)):
            dialect.note_old_spelling()
        is_bound = hasattr(self._value, "__get__")
        return self._value.__get__(instance, owner) if is_bound else self._value


class _OldProperty(_OldAttribute):
    def __set__(self, instance: Any, value: Any) -> None:
        self._value.__set__(instance, value)


def with_methods(*sources: type) -> Wrapper:
    """A wrapper that gives a class the public members of these."""

    def add(target: Any) -> Any:
        for source in sources:
            _add_to(target, {k: v for k, v in vars(source).items() if not k.startswith("_")})
        return target

    return add


def _add_to(target: type, attributes: Mapping[str, object]) -> None:
    for name, value in attributes.items():
        kind = _OldProperty if isinstance(value, property) else _OldAttribute
        setattr(target, name, kind(value))


def _add_attributes(class_name: str, attributes: Mapping[str, object], module: ModuleType) -> None:
    _add_to(getattr(module, class_name), attributes)
