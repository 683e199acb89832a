"""Gives each forked task the random numbers that it would have had from a parse of its own.

A generator that was seeded by chance is seeded again. One that the file seeded with a value of its
choosing keeps its state, so the task stays as repeatable as its author made it.
"""

import functools
import random
import weakref
from collections.abc import Callable
from typing import Any

from turbofan.bridge.patches.hooks import after_import

_by_chance: weakref.WeakSet[random.Random] = weakref.WeakSet()
_numpy_reseeds: list[Callable[[], None]] = []
_chosen: set[str] = set()
"""The modules whose global generator was given a seed."""
_global_state: Any = None
_tracking = True


def track() -> None:
    seed = random.Random.seed

    @functools.wraps(seed)
    def seed_and_note(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, a, version)
        if _tracking and type(self).__hash__ is not None:
            (_by_chance.add if a is None else _by_chance.discard)(self)

    random.Random.seed = seed_and_note  # type: ignore[method-assign]
    _note_global_seed(random)
    after_import("numpy.random", _track_numpy)


def before_forks() -> None:
    global _global_state
    _global_state = random.getstate()


def stop_tracking() -> None:
    """For a task's process, which is not forked by us."""
    global _tracking
    _tracking = False


def reseed() -> None:
    """After a fork, in which Python has reseeded the global generator by itself."""
    if "random" in _chosen:
        random.setstate(_global_state)
    for generator in list(_by_chance):
        generator.seed()
    for reseed_one in _numpy_reseeds:
        reseed_one()


def _note_global_seed(module: Any) -> None:
    seed = module.seed

    @functools.wraps(seed)
    def seed_and_note(*args: Any, **kwargs: Any) -> None:
        seed(*args, **kwargs)
        is_chosen = any(value is not None for value in (*args, *kwargs.values()))
        (_chosen.add if is_chosen else _chosen.discard)(module.__name__)

    module.seed = seed_and_note


def _track_numpy(module: Any) -> None:
    seed, default_rng = module.seed, module.default_rng

    @functools.wraps(default_rng)
    def make_and_note(seed: Any = None) -> Any:
        generator = default_rng(seed)
        if seed is None and _tracking:
            bits = generator.bit_generator
            _numpy_reseeds.append(lambda: setattr(bits, "state", type(bits)().state))
        return generator

    module.default_rng = make_and_note
    _note_global_seed(module)
    _numpy_reseeds.append(lambda: None if module.__name__ in _chosen else seed())
