"""Patching a module without paying for its import."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from turbofan.bridge import sdk

Patch = Callable[[Any], None]
Wrapper = Callable[[Any], Any]
"""Takes an attribute's present value, and returns the one to put in its place."""

_waiting: dict[str, list[Patch]] = {}
_applied: set[tuple[str, Wrapper]] = set()


def patch(path: str, *wrappers: Wrapper) -> None:
    """Wrap the attribute at `module:attribute`, the first wrapper outermost, and each only once."""
    new = [wrapper for wrapper in wrappers if (path, wrapper) not in _applied]
    _applied.update((path, wrapper) for wrapper in new)

    def wrap(_: ModuleType) -> None:
        owner, name = sdk.locate(path)
        for wrapper in reversed(new):
            setattr(owner, name, wrapper(getattr(owner, name)))

    after_import(path.partition(":")[0], wrap)


def after_import(name: str, action: Patch) -> None:
    """Call `action(module)` now if the module is loaded, or else as soon as it is."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder:
    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        if spec is not None:
            loader: Any = _Loader(spec.loader)
            spec.loader = loader
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in _waiting.pop(module.__spec__.name, ()):
            action(module)


_FINDER = _Finder()
