"""An operator's extra links. Each is worked out as a try ends, and kept in an XCom.

The SDK does that for the operator's own links. Airflow's web server works out those of plugins,
but here the web server runs no user code, so the task's process does these too.
"""

from typing import Any

from turbofan.bridge import sdk


def xcom_keys(task: Any) -> dict[str, str]:
    """For the name of each link."""
    own = task.operator_extra_links
    # A mapped task holds its class's attribute, which may be a property.
    links = (*(() if isinstance(own, property) else own or ()), *_of_plugins(task))
    return {link.name: link.xcom_key for link in links}


def store_those_of_plugins(ti: Any, log: Any) -> None:
    for link in _of_plugins(ti.task):
        try:
            sdk.xcom_push_to_store(ti, link.xcom_key, link.get_link(ti.task, ti_key=ti))
        except Exception:
            log.exception(f"The extra link {link.name!r} failed")


def _of_plugins(task: Any) -> list[Any]:
    links = []
    for plugin in sdk.get_plugins()[0]:
        links += plugin.global_operator_extra_links
        kind = task.operator_class if task.is_mapped else type(task)
        links += (link for link in plugin.operator_extra_links if kind in link.operators)
    return links
