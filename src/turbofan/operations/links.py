"""An operator's extra links, such as to its job's page in BigQuery. See `bridge.links`."""

from turbofan.core.spec import TaskSpec
from turbofan.operations.backend import Backend
from turbofan.operations.masking import masker_of
from turbofan.store.queries.instances import InstanceRecord
from turbofan.store.queries.taskdata import XCOMS

_USUAL_PREFIX = "_link_"


def extra_links(
    backend: Backend, task: TaskSpec | None, instance: InstanceRecord
) -> dict[str, str | None]:
    """Those of the latest try, by name. A link that is not known yet is `None`."""
    details = task.details if task else {}
    keys: dict[str, str] = details.get("extra_link_keys", {})
    own = XCOMS.where(run=instance.run, task_id=instance.task_id, map_index=instance.map_index)
    with backend.read() as connection:
        found = own.where(key_prefix_pattern=_USUAL_PREFIX).fetch(connection)
        found += own.where(key=list(keys.values())).fetch(connection) if keys else []
    urls = {xcom.key: xcom.value for xcom in found if _is_address(xcom.value)}
    if urls:
        masker = masker_of(backend, [instance.run])
        urls = {key: masker.text(url) for key, url in urls.items()}
    # An operator may choose its links as it runs, and then only its XComs name them.
    unnamed = {key.removeprefix(_USUAL_PREFIX): key for key in urls.keys() - keys.values()}
    return {name: urls.get(key) for name, key in sorted((unnamed | keys).items())}


def _is_address(value: object) -> bool:
    """Not `javascript:`, nor the parts of a link that an operator keeps under the same key."""
    return isinstance(value, str) and value.lower().startswith(("http://", "https://", "/"))
