"""The pages, by subject."""

from turbofan.web.pages import (
    access,
    actions,
    assets,
    backfills,
    browse,
    dag,
    dags,
    logs,
    pools,
    run,
    secrets,
    session,
    task,
    trigger,
)

ROUTERS = tuple(
    module.router
    for module in (
        *(session, dags, dag, trigger, backfills, run, task, logs),
        *(actions, browse, assets, pools, secrets, access),
    )
)
