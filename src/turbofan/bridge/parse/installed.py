"""Packages that were installed or removed after the zygote had imported Airflow.

Python finds a new package by itself. But `.pth` files are read only as the interpreter starts, and
Airflow lists the plugins and providers only once. A fork would go without them, and say nothing.
"""

import glob
import importlib
import os
import site

from turbofan.bridge import sdk
from turbofan.bridge.parse import public
from turbofan.protocol.reads import PathRead, first_change

_FOLDERS = tuple(map(os.path.dirname, public.PACKAGE_FOLDERS))


def listings() -> list[PathRead]:
    """Installing, upgrading or removing a package changes one of these."""
    return [PathRead.take(folder, listed=True) for folder in _FOLDERS]


def _path_files() -> set[tuple[str, str]]:
    return {(folder, name) for folder in _FOLDERS for name in glob.glob("*.pth", root_dir=folder)}


_seen, _followed = listings(), _path_files()


def catch_up() -> None:
    """In a fork, before it runs any code of the user's."""
    if not first_change(_seen):
        return
    _seen[:] = listings()
    for folder, name in sorted(_path_files() - _followed):
        _followed.add((folder, name))
        site.addpackage(folder, name, None)
    importlib.invalidate_caches()
    sdk.forget_entry_points()
