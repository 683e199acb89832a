"""The random generators that exist before a DAG file runs: Python's, and those of public packages.

Each fork seeds them again, as a new interpreter would. The file's own generators need nothing
here: making one counts as chance, since its seed may be the time, and such a parse is not forked.
"""

import random
import sys
from typing import Any

_generators: list[random.Random] = [random._inst]
_numpy_random: Any = None
"""Remembered, since a seed's modules are hidden until they are imported."""


def keep_fresh(generator: random.Random) -> None:
    if not any(generator is known for known in _generators):
        _generators.append(generator)


def state() -> list[Any]:
    """This differs after any draw or seeding."""
    return [random.Random.getstate(generator) for generator in _generators]


def reseed() -> None:
    """After a fork, in which Python has seeded its own generator again."""
    global _numpy_random
    for generator in _generators[1:]:
        generator.seed()
    if _numpy_random := sys.modules.get("numpy.random", _numpy_random):
        _numpy_random.seed()
