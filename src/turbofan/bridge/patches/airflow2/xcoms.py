"""`xcom_pull` as in Airflow 2: it searches all the tasks of a run, and leaves out what is missing.

The scheduler says where there are values. Each is then read as any other XCom is, so that custom
backends and streams work.
"""

import functools
from collections.abc import Iterable
from typing import Any

from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2 import dialect
from turbofan.bridge.patches.airflow2.queries import ask

_UNSET = sdk.NOTSET


def searching_all_tasks(pull: Any) -> Any:
    @functools.wraps(pull)
    def xcom_pull(self: Any, *args: Any, **kwargs: Any) -> Any:
        # With this default the SDK fetches a task's arguments, which are the same in both dialects.
        if kwargs.get("default") is _UNSET or not dialect.is_old():
            return pull(self, *args, **kwargs)
        return _search(functools.partial(pull, self), self, *args, **kwargs)

    return xcom_pull


def _search(
    pull: Any,
    ti: Any,
    task_ids: str | Iterable[str] | None = None,
    dag_id: str | None = None,
    key: str | None = "return_value",
    include_prior_dates: bool | None = False,
    session: Any = None,
    *,
    map_indexes: int | Iterable[int] | None = None,
    default: Any = None,
    run_id: str | None = None,
) -> Any:
    dag_id = dag_id or ti.dag_id
    tasks, indexes = _listed(task_ids, str), _listed(map_indexes, int)
    wants_one = isinstance(task_ids, str | None) and isinstance(map_indexes, int | None)
    places = ask(
        "FindXComs",
        dag_id=dag_id,
        run_id=run_id or ti.run_id,
        key=key or None,
        task_ids=tasks,
        map_indexes=indexes,
        include_prior_dates=bool(include_prior_dates),
        only_latest=wants_one,
    )
    if wants_one:
        if not places:
            return default
        run, task, name, _ = places[0]
        index = _UNSET if map_indexes is None else map_indexes
        return pull(task, dag_id, name, run_id=run, map_indexes=index)
    found: dict[tuple[str, str, str], set[int]] = {}
    for run, task, name, index in places:
        found.setdefault((task, run, name), set()).add(index)
    values = []
    for task, run, name in sorted(found, key=lambda at: tasks.index(at[0]) if tasks else at[0]):
        stored = [i for i in indexes if i in found[task, run, name]] if indexes else _UNSET
        values += pull([task], dag_id, name, run_id=run, map_indexes=stored)
    return values


def _listed(given: Any, kind: type) -> list[Any] | None:
    if given is None:
        return None
    return [given] if isinstance(given, kind) else list(given)


def none_for_no_results(resolve: Any) -> Any:
    """A task that collects a map's results gets `None`, not an empty sequence, if it has none."""

    @functools.wraps(resolve)
    def resolve_or_none(self: Any, context: Any) -> Any:
        result = resolve(self, context)
        if not dialect.is_old() or not isinstance(result, LazyXComSequence | list):
            return result
        group = self.operator.get_closest_mapped_task_group()
        own_group = context["ti"].task.get_closest_mapped_task_group()
        is_of_map = self.operator.is_mapped or (group is not None and group is not own_group)
        return None if is_of_map and not len(result) else result

    return resolve_or_none


class OperatorMethods:
    """Added to `BaseOperator`. Old providers call these too."""

    @staticmethod
    def xcom_push(context: Any, key: str, value: Any) -> None:
        context["ti"].xcom_push(key=key, value=value)

    @staticmethod
    def xcom_pull(context: Any, *args: Any, **kwargs: Any) -> Any:
        return context["ti"].xcom_pull(*args, **kwargs)
