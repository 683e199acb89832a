"""Where the SDK misses a secret, or a place to look for one."""

import functools
from typing import Any

from airflow.sdk.bases.xcom import BaseXCom
from airflow.sdk.configuration import conf
from airflow.sdk.definitions.connection import Connection
from airflow.sdk.execution_time import task_runner, xcom
from airflow.sdk.execution_time.secrets import ExecutionAPISecretsBackend
from airflow.sdk.log import mask_secret

from turbofan.bridge import sdk
from turbofan.bridge.process.masks import in_xcom, masker
from turbofan.masking import finding
from turbofan.masking.names import MASK
from turbofan.protocol.secrets import carry


def in_every_spelling(redact: Any) -> Any:
    """The SDK knows a secret only as it was given, and looks no deeper than five levels."""

    @functools.wraps(redact)
    def redact_as_logs(
        self: Any, item: Any, name: Any = None, max_depth: Any = None, replacement: str = MASK
    ) -> Any:
        item = masker().value(item) if replacement == MASK else item
        return redact(self, item, name, max_depth, replacement)

    return redact_as_logs


def masking_host(build_uri: Any) -> Any:
    """A host may be a URL with a password. The SDK builds the URI of each Connection it finds."""

    @functools.wraps(build_uri)
    def build(self: Connection, *args: Any, **kwargs: Any) -> Any:
        for secret in finding.in_connection(masker().sensitive, self.host, None, None):
            mask_secret(secret)
        return build_uri(self, *args, **kwargs)

    return build


def carrying_into_backend(serialize: Any) -> Any:
    """With a custom XCom backend, the worker sees a reference, and no secret in the value."""
    if xcom.XCom is BaseXCom:
        return staticmethod(serialize)

    @functools.wraps(serialize)
    def serialize_value(value: Any, **owner: Any) -> Any:
        if named := in_xcom(value, owner.get("key"), owner.get("task_id")):
            mask_secret(list(named))
        if secrets := masker().known_in(value):
            run = {name: owner.get(name) for name in ("dag_id", "run_id")}
            task_runner.SUPERVISOR_COMMS.send(carry(secrets, **run))  # type: ignore[arg-type]
        return serialize(value=value, **owner)

    return staticmethod(serialize_value)


def with_servers_backend(initialize: Any) -> Any:
    """The SDK leaves `[secrets] backend` to Airflow's server if the workers have their own."""

    @functools.wraps(initialize)
    def initialize_both(*args: Any, **kwargs: Any) -> list[Any]:
        backends: list[Any] = initialize(*args, **kwargs)
        if (
            isinstance(backends[-1], ExecutionAPISecretsBackend)
            and conf.get("workers", "secrets_backend", fallback="")
            and (servers := sdk.servers_secrets_backend(conf, Connection))
        ):
            backends.insert(-1, servers)
        return backends

    return initialize_both
