"""Errors with a remedy, for what Airflow 2's objects had and nothing stands in for."""

from datetime import datetime
from typing import Any, NoReturn

from turbofan.bridge.patches.airflow2.table import GONE_ATTRIBUTES

_REMEDIES = {
    owner: {name: remedy for remedy, names in groups.items() for name in names.split()}
    for owner, groups in GONE_ATTRIBUTES.items()
}
NAMES = frozenset(name for names in _REMEDIES.values() for name in names)
MAKING_AN_INSTANCE = (
    "TaskInstance(task, ...) works only in tests. To read another task's state, use "
    "dag_run.get_task_instance(task_id), and find another run with dag.get_dagrun()."
)


def why(owner: str, name: str) -> str | None:
    """What follows the attribute's name in a message, if it is gone."""
    remedy = _REMEDIES.get(owner, {}).get(name)
    return remedy and f"which only Airflow 2 has. {remedy}"


def refuse(name: str, *owners: str) -> None:
    """The first owner names the object."""
    if name in NAMES:
        for reason in filter(None, (why(owner, name) for owner in owners)):
            raise AttributeError(f"This uses {owners[0]}.{name}, {reason}")


def of_dag(dag_class: Any) -> Any:
    def __getattr__(self: Any, name: str) -> Any:
        refuse(name, "dag")
        return object.__getattribute__(self, name)

    dag_class.__getattr__ = __getattr__
    return dag_class


def is_old_construction(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Airflow 3's `TaskInstance` needs a DAG version, and SQLAlchemy gives it no arguments."""
    if len(args) > 1:
        return isinstance(args[1], datetime)
    return bool(args or kwargs) and "dag_version_id" not in kwargs


def refusing_old_construction(new: Any) -> Any:
    def __new__(cls: type, *args: Any, **kwargs: Any) -> Any:
        if is_old_construction(args, kwargs):
            raise TypeError(MAKING_AN_INSTANCE)
        return new(cls)

    return staticmethod(__new__)


class OperatorMethods:
    """Added to `BaseOperator`, which a `__getattr__` would slow."""

    def run(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "task.run() works only in tests. Make it a task of the DAG, call its "
            "execute(context), or use `turbofan tasks test`."
        )


class XComMethods:
    """Added to `BaseXCom`."""

    @staticmethod
    def clear(*args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"This uses XCom.clear, {why('XCom', 'clear')}")
