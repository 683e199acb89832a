"""Copies of arguments, so that what one item changes never reaches another.

`copy.deepcopy` gives up on a whole object if one part of it cannot be copied. Here that part
alone is shared, and the object around it is rebuilt from what pickle would store of it.
"""

import copy
import functools
import threading
import weakref
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from airflow.sdk import DAG
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

from turbofan.bridge.sdk import DependencyMixin

SCALARS = frozenset({type(None), bool, int, float, str, bytes})

_NEVER_COPIED = (
    *(type, property, FunctionType, BuiltinFunctionType, ModuleType, weakref.ref),
    *(type(threading.Lock()), type(threading.RLock())),
    *(DAG, DependencyMixin, LazyXComSequence),
)
_COORDINATING_MODULES = (
    *("asyncio.", "concurrent.futures.", "multiprocessing.", "queue.", "threading."),
    *("httpcore.", "psycopg_pool.", "sqlalchemy.engine.", "sqlalchemy.pool."),
)
"""Their objects stand between threads: semaphores, queues and pools of connections. Two copies
of a pool would each lend out the same connection."""


def fresh(value: Any) -> Any:
    """A copy that an item may change. Only a part that cannot be copied is shared."""
    return _fresh(value, {})


def _fresh(value: Any, memo: dict[int, Any]) -> Any:
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is dict:
        return {k: v if type(v) in SCALARS else _fresh(v, memo) for k, v in value.items()}
    if kind is list:
        return [each if type(each) in SCALARS else _fresh(each, memo) for each in value]
    if kind is tuple:
        return tuple(_fresh(each, memo) for each in value)
    return _Copier(memo).copy(value)


class _Copier:
    def __init__(self, memo: dict[int, Any]) -> None:
        self._memo = memo
        """As `copy.deepcopy` keeps it, since classes with a `__deepcopy__` use it too."""
        self.met_a_handle = False
        """Something such as a file or a socket could not be copied."""

    def copy(self, value: Any) -> Any:
        kind: type = type(value)
        memo = self._memo
        if kind in SCALARS:
            return value
        if id(value) in memo:
            return memo[id(value)]
        if _is_shared(kind):
            return value
        memo.setdefault(id(memo), []).append(value)  # alive, so that its id is not used again
        known = len(memo)
        has_own_way = hasattr(kind, "__deepcopy__")
        for make in (self._as_its_class_says, self._rebuild) if has_own_way else (self._rebuild,):
            try:
                return memo.setdefault(id(value), make(value))
            except RecursionError:
                raise
            except Exception:
                while len(memo) > known:  # half-made copies
                    memo.popitem()
        self.met_a_handle = True
        return value

    def _as_its_class_says(self, value: Any) -> Any:
        return copy.deepcopy(value, self._memo)

    def _rebuild(self, value: Any) -> Any:
        kind = type(value)
        if kind is tuple:
            return tuple(map(self.copy, value))
        if kind is MethodType:
            return MethodType(value.__func__, self.copy(value.__self__))
        parts = value.__reduce_ex__(4)
        if isinstance(parts, str) or (hasattr(kind, "__del__") and _holds_a_handle(value, parts)):
            return value  # it is a global, or its copy would close the handle for all as it went
        make, arguments, *rest = parts
        state, elements, entries = (*rest, None, None, None)[:3]
        made = self._memo[id(value)] = make(*map(self.copy, arguments))
        if state is not None:
            _set_state(made, self.copy(state))
        for element in elements or ():
            made.append(self.copy(element))
        for key, entry in entries or ():
            made[self.copy(key)] = self.copy(entry)
        return made


@functools.lru_cache(1024)
def _is_shared(kind: type) -> bool:
    return issubclass(kind, _NEVER_COPIED) or any(
        f"{base.__module__}.".startswith(_COORDINATING_MODULES) for base in kind.__mro__
    )


def _holds_a_handle(value: Any, parts: tuple[Any, ...]) -> bool:
    trial = _Copier({id(value): value})
    trial.copy(parts[1:3])
    return trial.met_a_handle


def _set_state(made: Any, state: Any) -> None:
    if hasattr(type(made), "__setstate__"):
        made.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        vars(made).update(attributes)
    for name, value in (slots or {}).items():
        object.__setattr__(made, name, value)
