"""The settings that say how people may sign in, and which role a provider's groups give."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from turbofan.errors import Forbidden, Invalid
from turbofan.settings import Settings
from turbofan.store.access.users import Role

PREFIX = "TURBOFAN_OIDC_"
PASSWORDS = "TURBOFAN_PASSWORD_LOGIN"
MAX_NAME_CHARS = 200
_DEFAULTS = {
    "ISSUER": "",
    "CLIENT_ID": "",
    "CLIENT_SECRET": "",
    "SCOPES": "openid profile email",
    "GROUPS_CLAIM": "groups",
    "NAME_CLAIM": "",
    **{f"{role.name}_GROUPS": "" for role in Role},
}
_NAME_CLAIMS = ("preferred_username", "email", "sub")


@dataclass(frozen=True)
class OidcRules:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    scopes: str
    groups_claim: str
    name_claim: str
    groups: Mapping[Role, frozenset[str]]
    base_url: str
    """Where browsers reach Turbofan."""

    def groups_in(self, claims: Mapping[str, Any]) -> list[str] | None:
        """`None` if the claim is missing. Dots in its name lead into nested objects."""
        value: Any = claims
        for key in (
            [self.groups_claim] if self.groups_claim in claims else self.groups_claim.split(".")
        ):
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is None:
            return None
        return [
            name
            for name in (value if isinstance(value, list) else [value])
            if isinstance(name, str)
        ]

    def role_of(self, groups: list[str]) -> Role | None:
        """The highest that any of the groups gives."""
        return next((role for role in reversed(Role) if self.groups[role] & set(groups)), None)

    def name_in(self, claims: Mapping[str, Any]) -> str:
        keys = [self.name_claim] if self.name_claim else _NAME_CLAIMS
        name = next((claims[key] for key in keys if claims.get(key)), None)
        if not (isinstance(name, str) and name.isprintable() and len(name) <= MAX_NAME_CHARS):
            raise Forbidden(
                f"The identity provider gave no usable name in the claim {' or '.join(keys)}. "
                f"An admin can choose another claim with {PREFIX}NAME_CLAIM."
            )
        return name


@dataclass(frozen=True)
class SignInRules:
    takes_passwords: bool
    oidc: OidcRules | None

    @classmethod
    def load(cls, settings: Settings) -> "SignInRules":
        passwords = settings.environ.get(PASSWORDS, "").strip().lower() or "true"
        if passwords not in ("true", "1", "false", "0"):
            raise Invalid(f"{PASSWORDS} must be true or false, not {passwords!r}.")
        rules = cls(passwords in ("true", "1"), _load_oidc(settings))
        if not (rules.takes_passwords or rules.oidc):
            raise Invalid(
                f"{PASSWORDS} is off, and nobody could sign in. Set {PREFIX}ISSUER as well."
            )
        return rules


def _load_oidc(settings: Settings) -> OidcRules | None:
    given = {
        name.removeprefix(PREFIX): value.strip()
        for name, value in settings.environ.items()
        if name.startswith(PREFIX) and value.strip()
    }
    if not given:
        return None
    if unknown := given.keys() - _DEFAULTS.keys():
        raise Invalid(
            f"There is no setting {PREFIX}{min(unknown)}. After {PREFIX} comes one of: "
            f"{', '.join(_DEFAULTS)}."
        )
    for name in ("ISSUER", "CLIENT_ID"):
        if name not in given:
            raise Invalid(f"Single sign-on needs {PREFIX}{name}. Your identity provider gives it.")
    values = _DEFAULTS | given
    groups = {
        role: frozenset(filter(None, map(str.strip, values[f"{role.name}_GROUPS"].split(","))))
        for role in Role
    }
    if not any(groups.values()):
        raise Invalid(
            f"Single sign-on would let nobody in. Name some groups in {PREFIX}ADMIN_GROUPS, "
            f"{PREFIX}OPERATOR_GROUPS or {PREFIX}VIEWER_GROUPS."
        )
    if not _is_protected(values["ISSUER"]):
        raise Invalid(
            f"{PREFIX}ISSUER must be a URL that starts with https://, not {values['ISSUER']!r}. "
            "Only a provider on this machine may use http://."
        )
    base_url = settings.airflow.get("api", "base_url").rstrip("/")
    if not base_url.startswith(("https://", "http://")):
        raise Invalid(
            "Single sign-on needs [api] base_url: the URL at which browsers reach Turbofan."
        )
    scopes = dict.fromkeys(["openid", *values["SCOPES"].replace(",", " ").split()])
    return OidcRules(
        issuer=values["ISSUER"].removesuffix("/.well-known/openid-configuration").rstrip("/"),
        client_id=values["CLIENT_ID"],
        client_secret=values["CLIENT_SECRET"],
        scopes=" ".join(scopes),
        groups_claim=values["GROUPS_CLAIM"],
        name_claim=values["NAME_CLAIM"],
        groups=groups,
        base_url=base_url,
    )


def _is_protected(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return bool(parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and is_local)
    )
