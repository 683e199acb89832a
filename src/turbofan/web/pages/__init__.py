"""The pages, by subject."""

from turbofan.web.pages import (
    access,
    actions,
    assets,
    backfills,
    browse,
    bulk,
    dag,
    dags,
    dependencies,
    durations,
    logs,
    overview,
    pools,
    questions,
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
        *(overview, dependencies, durations, bulk),
        *(actions, browse, assets, pools, secrets, access, questions),
    )
)
