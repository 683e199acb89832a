"""The parts of a team's Airflow set-up that have no effect here, and would be missed."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec

import msgspec
from msgspec import Struct

from turbofan.airflow_settings import acts, changed
from turbofan.core.spec import DagSpec
from turbofan.errors import TurbofanError
from turbofan.protocol.link import Link
from turbofan.settings import Settings
from turbofan.worker.process.zygote import Zygote

REPORT_TIMEOUT_S = 60
MAX_NAMED = 5

_OFF = ("false", "f", "0")
_METRICS_CLIENTS = {"statsd_on": "statsd", "statsd_datadog_enabled": "datadog"}
_IDLE = "Airflow 3 has dropped this, or it is for a part of Airflow that does not run here."
_FILE_STORES = ("s3://", "gs://", "wasb", "oss://", "hdfs://")
_TLS = "The server speaks plain HTTP. Put it behind a proxy that does TLS."

# Each setting, the values with which nothing is missed, and what happens instead.
SETTINGS: dict[tuple[str, str], tuple[tuple[str, ...], str]] = {
    ("api", "ssl_cert"): ((), _TLS),
    ("core", "asset_manager_class"): ((), "Asset events are kept by Turbofan's own scheduler."),
    ("core", "auth_manager"): (
        ("airflow.api_fastapi.auth.managers.simple.simple_auth_manager.simpleauthmanager",),
        "Logins are Turbofan's own. Add them with `turbofan users add`.",
    ),
    ("core", "multi_team"): (_OFF, "Teams are not supported. Run one server for each team."),
    ("core", "security"): (
        (),
        "Kerberos tickets are not renewed. Run `airflow kerberos` beside it.",
    ),
    ("dag_processor", "disable_bundle_versioning"): (
        _OFF,
        "A run always keeps the commit that it started on.",
    ),
    ("logging", "base_log_folder"): ((), "Task logs are kept in Turbofan's home or store."),
    ("logging", "logging_config_class"): (
        ("airflow.config_templates.airflow_local_settings.default_logging_config",),
        "Its handlers get no task logs. Only a REMOTE_TASK_LOG in its module is used.",
    ),
    ("sdk", "coordinators"): (("{}", "[]"), "Only Python tasks run."),
    ("sentry", "sentry_on"): (_OFF, "The scheduler's errors are logged, not sent to Sentry."),
    ("state_store", "backend"): (
        ("airflow.state.metastore.metastorebackend",),
        "Task and asset state is kept in Turbofan's store.",
    ),
    ("triggerer", "queues_enabled"): (
        _OFF,
        "All triggers run on the server, whatever their queue.",
    ),
}


class Unsupported(Struct, frozen=True):
    name: str
    message: str


def in_settings(settings: Settings) -> Iterator[Unsupported]:
    """Values are left out, since one may hold a credential."""
    in_vain = {name for name in settings.airflow.given() if not acts(*name)}
    names = changed(settings.airflow, {*in_vain, *SETTINGS})
    for (section, key), (harmless, message) in SETTINGS.items():
        if (section, key) in names and settings.airflow.get(section, key).lower() not in harmless:
            yield Unsupported(f"[{section}] {key}", message)
    for key, package in _METRICS_CLIENTS.items():
        if settings.airflow.flag("metrics", key, False) and not find_spec(package):
            yield Unsupported(f"[metrics] {key}", f"Nothing is sent. Run: pip install {package}")
    executor = settings.airflow.get("core", "executor").rpartition(".")[2]
    if ("core", "executor") in names and executor.lower() != f"{settings.executor}executor":
        yield Unsupported(
            "[core] executor",
            f"Tasks run on the {settings.executor} executor. TURBOFAN_EXECUTOR chooses between "
            "local and celery; there are no others.",
        )
    folder = settings.airflow.get("logging", "remote_base_log_folder")
    if settings.uses_remote_logs and not folder.startswith(_FILE_STORES):
        yield Unsupported(
            "[logging] remote_logging",
            "Logs go only to a store of whole files: S3, GCS, Azure Blob Storage, OSS or HDFS. "
            "With any other remote_base_log_folder they stay in the database.",
        )
    idle: dict[str, list[str]] = {}
    for section, key in names:
        if (section, key) not in (*SETTINGS, ("core", "executor")):
            idle.setdefault(section, []).append(key)
    for section, keys in idle.items():
        yield Unsupported(f"[{section}] {', '.join(keys)}", _IDLE)


def in_dags(given: Iterable[DagSpec]) -> Iterator[Unsupported]:
    dags = list(given)
    if names := [dag.dag_id for dag in dags if dag.details.get("has_sla")]:
        yield Unsupported(
            f"SLAs in {_listed(names)}",
            "A miss is reported only in dialect 2, since Airflow 3 has no SLAs. Give the DAG a "
            "deadline=DeadlineAlert(...) instead.",
        )
    users: dict[str, list[str]] = {}
    for dag in dags:
        for key in dag.details.get("ignored_executor_config", ()):
            users.setdefault(key, []).append(dag.dag_id)
    for key, names in sorted(users.items()):
        yield Unsupported(
            f"executor_config[{key!r}] in {_listed(names)}",
            "It is for another executor. Tasks run as processes of a worker, in the worker's "
            "environment. Choose workers with queue=, or use an operator that starts a container.",
        )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more


async def in_plugins(zygote: Zygote, link: Link) -> list[Unsupported]:
    return await _report(zygote, link, "plugins_report", "plugins")


async def in_email(dags: Iterable[DagSpec], zygote: Zygote, link: Link) -> list[Unsupported]:
    """Why the e-mail that these DAGs send about failed tasks would not arrive."""
    names = [dag.dag_id for dag in dags if dag.details.get("sends_email")]
    found = await _report(zygote, link, "mail_report", "e-mail") if names else []
    return [Unsupported(f"e-mail from {_listed(names)}", each.message) for each in found]


async def _report(zygote: Zygote, link: Link, helper: str, subject: str) -> list[Unsupported]:
    try:
        child = await zygote.spawn(
            f"turbofan.bridge.helpers.{helper}:main", link=link, log=lambda events: None
        )
    except TurbofanError as error:
        return [Unsupported(subject, str(error))]
    try:
        async with asyncio.timeout(REPORT_TIMEOUT_S):
            found = msgspec.msgpack.decode(await child.channel.receive())
    except TimeoutError:
        return [Unsupported(subject, f"The check gave no answer within {REPORT_TIMEOUT_S} s.")]
    except ConnectionError:
        return [Unsupported(subject, "The check ended its process.")]
    finally:
        child.close()
    return [Unsupported(name, child.masker.text(message)) for name, message in found]
