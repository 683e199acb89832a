"""Finding the files of a bundle that may hold DAGs, by Airflow's rules."""

import codecs
import logging
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from turbofan.errors import Invalid
from turbofan.settings import Settings

log = logging.getLogger(__name__)

IGNORE_FILE = ".airflowignore"
_DEFAULT_DAG_TEST = "airflow.utils.file.might_contain_dag_via_default_heuristic"
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

Rule = Callable[[str, bool], bool | None]
"""Whether a path (from the root, and whether it is a folder) is ignored; `None` for no opinion."""


@dataclass(frozen=True)
class FoundFiles:
    files: list[str]
    """Python and zip files that no `.airflowignore` excludes, relative to the root."""
    folders: list[Path]
    """Each folder that was entered, with links resolved."""


def find_dag_files(root: Path, settings: Settings) -> list[str]:
    """Sorted paths, relative to `root`. Raises `Invalid` for an unusable `.airflowignore`."""
    files = list_files(root, settings).files
    return [file for file in files if might_hold_dags(root / file, settings)]


def list_files(root: Path, settings: Settings) -> FoundFiles:
    syntax = settings.airflow.get("core", "dag_ignore_file_syntax").lower() or "glob"
    if syntax not in ("glob", "regexp"):
        raise Invalid(f"[core] dag_ignore_file_syntax must be glob or regexp, not {syntax!r}.")
    files: list[str] = []
    folders: dict[Path, None] = {}
    pending: list[tuple[str, tuple[Rule, ...]]] = [("", ())]
    linked: list[tuple[str, tuple[Rule, ...]]] = []
    # Links come last, so a folder that has two paths is read once, under its own.
    while pending or linked:
        prefix, rules = (pending or linked).pop()
        folder = (root / prefix).resolve()
        if folder in folders:
            continue
        folders[folder] = None
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            if not prefix:
                raise Invalid(f"Cannot read the DAG folder {root}: {error.strerror}.") from None
            log.warning("Cannot read %s: %s", folder, error.strerror)
            continue
        if any(entry.name == IGNORE_FILE for entry in entries):
            rules += tuple(_read_rules(root / prefix / IGNORE_FILE, prefix, syntax))
        for entry in entries:
            path = prefix + entry.name
            if os.path.isdir(entry):
                if not _holds_no_dags(entry) and not _is_ignored(path, True, rules):
                    (linked if entry.is_symlink() else pending).append((f"{path}/", rules))
            elif _is_source(entry) and not _is_ignored(path, False, rules):
                files.append(path)
    return FoundFiles(sorted(files), list(folders))


def might_hold_dags(file: Path, settings: Settings) -> bool:
    """Airflow's safe mode. A file that cannot be judged passes, so that its parse says why."""
    config = settings.airflow
    if file.suffix.lower() == ".zip":
        return _has_modules(file)
    own_test = config.get("core", "might_contain_dag_callable") not in ("", _DEFAULT_DAG_TEST)
    if own_test or not config.flag("core", "dag_discovery_safe_mode", True):
        return True
    try:
        content = file.read_bytes()
    except OSError:
        return os.path.exists(file)
    text = content.lower()
    has_words = b"airflow" in text and (b"dag" in text or b"asset" in text)
    return has_words or content.startswith(_UTF16_MARKS)


def _has_modules(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return any("/" not in n and n.endswith((".py", ".pyc")) for n in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return os.path.exists(file)


def _is_source(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith((".py", ".zip")) and os.path.isfile(entry)


def _holds_no_dags(entry: os.DirEntry[str]) -> bool:
    """A virtual environment would offer Airflow's own source as DAG files."""
    is_environment = os.path.exists(os.path.join(entry, "pyvenv.cfg"))
    # Kubernetes mounts a ConfigMap's files in a folder named "..*", with a link to each beside it.
    return is_environment or entry.name in ("__pycache__", ".git") or entry.name.startswith("..")


def _is_ignored(path: str, is_folder: bool, rules: tuple[Rule, ...]) -> bool:
    verdicts = (rule(path, is_folder) for rule in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _read_rules(file: Path, prefix: str, syntax: str) -> Iterator[Rule]:
    """A rule that cannot be read is an error, since DAGs that it should hide would run."""
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise Invalid(f"Cannot read {file}: {error.strerror}.") from None
    for number, line in enumerate(text.splitlines(), 1):
        if pattern := line.partition("#")[0].strip():
            if "\0" in pattern or "\ufffd" in pattern:
                raise Invalid(f"{file}, line {number}, is not UTF-8 text. Save it as UTF-8.")
            try:
                yield _glob(pattern, prefix) if syntax == "glob" else _regexp(pattern)
            except (re.error, ValueError) as error:
                raise Invalid(
                    f"{file}, line {number}: {pattern!r} is not a valid {syntax} ({error}). "
                    "Correct it, or change [core] dag_ignore_file_syntax."
                ) from None


def _regexp(pattern: str) -> Rule:
    search = re.compile(pattern).search
    return lambda path, is_folder: True if search(path) else None


def _glob(pattern: str, prefix: str) -> Rule:
    spec = GitIgnoreSpec.from_lines([pattern])
    is_anchored = "/" in pattern.rstrip("/")

    def rule(path: str, is_folder: bool) -> bool | None:
        if pattern == "/" or (pattern.endswith("/") and not is_folder):
            return None
        subject = path.removeprefix(prefix) if is_anchored else path.rpartition("/")[2]
        return spec.check_file(f"{subject}/" if is_folder else subject).include

    return rule
