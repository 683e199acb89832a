"""What is installed and set here: Airflow's settings and providers. None of it loads Airflow."""

import re
from dataclasses import dataclass
from importlib.metadata import entry_points

from turbofan import airflow_settings
from turbofan.errors import NotFound
from turbofan.masking.masker import Masker
from turbofan.masking.names import Sensitive
from turbofan.procs.environment import for_user_code
from turbofan.settings import AirflowConfig, Settings, configured_dialect

HIDDEN = "< hidden >"
_MAY_HOLD_A_SECRET = re.compile(r"(_kwargs|_kwarg__.*|_cmd|_key|_list|_headers|_conn|_pass)$")
_PLAIN_LISTS = ("metrics_allow_list", "metrics_block_list")
_ON_IN_DIALECT_2 = (
    ("scheduler", "catchup_by_default"),
    ("scheduler", "create_cron_data_intervals"),
    ("core", "check_slas"),
    ("database", "load_default_connections"),
)


@dataclass(frozen=True)
class Provider:
    package_name: str
    description: str
    version: str
    documentation_url: str | None


def providers() -> list[Provider]:
    found = {}
    for entry in entry_points(group="apache_airflow_provider"):
        if package := entry.dist:
            name = re.sub(r"[-_.]+", "-", package.name).lower()
            pairs = (url.split(", ", 1) for url in package.metadata.get_all("Project-URL", []))
            docs = next((pair[-1] for pair in pairs if pair[0] == "Documentation"), None)
            summary = package.metadata.get_all("Summary", [""])[0]
            found[name] = Provider(name, summary, package.version, docs)
    return [found[name] for name in sorted(found)]


def config(
    settings: Settings, section: str | None = None, *, shows_secrets: bool = False
) -> dict[str, dict[str, str]]:
    """The settings that act here, as tasks get them, by section and key."""
    sections: dict[str, dict[str, str]] = {}
    for (name, key), value in sorted(_values(settings, shows_secrets).items()):
        if section in (None, name) and airflow_settings.acts(name, key):
            sections.setdefault(name, {})[key] = value
    if section is not None and not sections:
        raise NotFound(f"No setting of a section [{section}] acts here.")
    return sections


def config_value(settings: Settings, section: str, key: str, *, shows_secrets: bool = False) -> str:
    values = _values(settings, shows_secrets)
    if (name := (section.lower(), key.lower())) not in values:
        raise NotFound(f"There is no setting [{section}] {key}.")
    return values[name]


def _values(settings: Settings, shows_secrets: bool) -> dict[tuple[str, str], str]:
    reference = airflow_settings.reference(settings.airflow)
    values = {name: option.default for name, option in reference.items()}
    if configured_dialect(settings.environ) == 2:
        values |= dict.fromkeys(_ON_IN_DIALECT_2, "True")
    values |= AirflowConfig(for_user_code(settings)).given()
    if shows_secrets:
        return values
    masker = Masker(Sensitive())

    def is_secret(name: tuple[str, str]) -> bool:
        if name in reference and reference[name].is_sensitive:
            return True
        is_unknown_secret = name not in reference and masker.sensitive.matches(name[1])
        is_opaque = _MAY_HOLD_A_SECRET.search(name[1]) and name[1] not in _PLAIN_LISTS
        return bool(is_unknown_secret or is_opaque)

    return {
        name: HIDDEN if value and is_secret(name) else masker.value(value)
        for name, value in values.items()
    }


def as_ini(sections: dict[str, dict[str, str]]) -> str:
    lines = []
    for name, options in sections.items():
        lines += [f"[{name}]", *(f"{key} = {value}" for key, value in options.items()), ""]
    return "\n".join(line.replace("\n", "\n    ") for line in lines)
