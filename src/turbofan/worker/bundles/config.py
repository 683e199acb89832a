"""`[dag_processor] dag_bundle_config_list`, read without importing Airflow."""

import hashlib
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from turbofan.errors import Invalid
from turbofan.settings import Settings

SETTING = "[dag_processor] dag_bundle_config_list"
LOCAL_BUNDLE = "airflow.dag_processing.bundles.local.LocalDagBundle"


class _BundleEntry(Struct):
    name: str
    classpath: str
    kwargs: dict[str, Any] = {}
    team_name: str | None = None


class BundleConfig(Struct, frozen=True):
    name: str
    refresh_interval_s: float
    local_path: Path | None
    """Set for a plain folder, which needs no fetching and can be watched."""
    classpath: str
    kwargs: dict[str, Any]
    storage: Path
    """Where its clones and checkouts are kept."""


def storage_root(settings: Settings) -> Path:
    chosen = settings.airflow.get("dag_processor", "dag_bundle_storage_path")
    # A subfolder keeps our checkouts away from Airflow's, which are locked in another way.
    return Path(chosen, "turbofan").absolute() if chosen else settings.home.path / "bundles"


def configured(settings: Settings) -> list[BundleConfig]:
    text = settings.airflow.get("dag_processor", "dag_bundle_config_list")
    try:
        entries = msgspec.json.decode(text, type=list[_BundleEntry]) if text else None
    except msgspec.DecodeError as error:
        raise Invalid(
            f"{SETTING} must be a JSON list of objects with name, classpath and kwargs: {error}."
        ) from None
    if entries is None:
        entries = [_BundleEntry("dags-folder", LOCAL_BUNDLE)]
    names = [entry.name for entry in entries]
    for entry in entries:
        if names.count(entry.name) > 1:
            raise Invalid(f"{SETTING} has two bundles named {entry.name!r}. Rename one.")
        if re.fullmatch(r"\.*|.*[/\0].*", entry.name, re.DOTALL):
            raise Invalid(f"{SETTING}: {entry.name!r} cannot name a folder. Rename the bundle.")
        if entry.team_name:
            raise Invalid(f"Teams are not supported. Remove team_name from bundle {entry.name!r}.")
    return [_config(settings, entry) for entry in entries]


def _config(settings: Settings, entry: _BundleEntry) -> BundleConfig:
    airflow = settings.airflow
    content = dict(entry.kwargs)
    interval = content.pop("refresh_interval", None)
    if interval is None:
        interval = airflow.number("dag_processor", "refresh_interval", 300)
    if not isinstance(interval, int | float):
        raise Invalid(f"The refresh_interval of bundle {entry.name!r} must be a number of seconds.")
    local_path = None
    if entry.classpath == LOCAL_BUNDLE:
        path = content.get("path") or airflow.get("core", "dags_folder") or airflow.home / "dags"
        local_path = Path(str(path)).expanduser().absolute()
    # With another URL, branch or subdir, what was cloned and checked out before no longer fits.
    digest = hashlib.sha256(msgspec.json.encode([entry.classpath, content], order="sorted"))
    storage = storage_root(settings) / f"{entry.name}-{digest.hexdigest()[:12]}"
    return BundleConfig(entry.name, interval, local_path, entry.classpath, entry.kwargs, storage)
