"""An operator's extra links."""

from turbofan.api.bodies import Integer
from turbofan.api.context import Api
from turbofan.api.routing import TASK, V2, Document, Router
from turbofan.errors import NotFound
from turbofan.operations.links import extra_links
from turbofan.store.queries.instances import get_instance

router = Router(V2)


@router.get(TASK + "/links")
def list_links(
    api: Api,
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: Integer = -1,
    try_number: Integer | None = None,
) -> Document:
    with api.read() as connection:
        instance = get_instance(connection, dag_id, run_id, task_id, map_index)
    links = extra_links(api, api.of_run(dag_id, run_id).tasks.get(task_id), instance)
    if try_number is not None and try_number != instance.try_number:
        if not 0 < try_number < instance.try_number:
            raise NotFound(f"{instance.ref} has no try {try_number}.")
        # A new try clears the XComs that held the links of the one before.
        links = dict.fromkeys(links)
    return {"extra_links": links, "total_entries": len(links)}
