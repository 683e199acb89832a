"""Which events the plugins' listeners want to hear of."""

from airflow.sdk.listener import get_listener_manager


def wanted(event: str) -> bool:
    hook = getattr(get_listener_manager().hook, event, None)
    return bool(hook and hook.get_hookimpls())
