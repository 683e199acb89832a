"""Makes the SDK's task instance from a grant and a parsed task."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog
from airflow.sdk.execution_time.comms import StartupDetails
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from turbofan.bridge import sdk, traces
from turbofan.bridge.process.comms import COMMS
from turbofan.bridge.process.masks import masker
from turbofan.bridge.sdk import TaskInstanceState
from turbofan.core.spec import ParamSpec
from turbofan.masking import finding
from turbofan.protocol.secrets import SECRETS_FIELD
from turbofan.protocol.telemetry import Traced
from turbofan.protocol.work import Grant

log = structlog.get_logger(logger_name="task")


@dataclass(frozen=True, slots=True)
class PreparedBundle:
    """What operators ask of `ti.bundle_instance`. The worker has prepared the folder."""

    name: str
    version: str | None
    path: Path


def details(grant: Grant, bundle: PreparedBundle, file: str) -> StartupDetails:
    COMMS.mask(grant.context.get(SECRETS_FIELD, ()))
    return StartupDetails.model_validate(
        {
            "ti": grant.ti | _place_in_trace(grant),
            "ti_context": grant.context,
            "start_date": grant.start_date,
            "dag_rel_path": file,
            "bundle_info": {"name": bundle.name, "version": bundle.version},
            "sentry_integration": "",
        }
    )


def _spec(param: Any) -> ParamSpec:
    """The scheduler knows only the DAG's params, and a task may have its own."""
    return ParamSpec(param.schema, default=param.value)


def _place_in_trace(grant: Grant) -> dict[str, Any]:
    if not traces.sampler():
        return {}
    run, ti = sdk.DagRun.model_validate(grant.context["dag_run"]), grant.ti
    of_run = run.dag_id, run.run_id, run.run_after, run.clear_number
    traced = Traced(*of_run, ti["task_id"], ti["map_index"], ti["try_number"])
    return {"context_carrier": traces.carrier_of(traced)}


def make(details: StartupDetails, task: Any, bundle: PreparedBundle) -> RuntimeTaskInstance:
    if task.params:
        params = {name: _spec(task.params.get_param(name)) for name in task.params}
        conf = details.ti_context.dag_run.conf or {}
        COMMS.mask(finding.in_params(masker().sensitive, params, conf))
    fields = details.ti.model_dump(exclude_unset=True)
    fields[sdk.RUN_CONTEXT_ARGUMENT] = details.ti_context
    return RuntimeTaskInstance.model_construct(
        **fields,
        task=task,
        bundle_instance=bundle,
        max_tries=details.ti_context.max_tries,
        start_date=details.start_date,
        state=TaskInstanceState.RUNNING,
    )
