"""Managing pools, and watching who holds and who waits for their slots."""

from fastapi import APIRouter, Response
from msgspec import UNSET
from msgspec.structs import asdict

from turbofan.core.pace import RATE_FORM, parse_rate, rate_text
from turbofan.core.spec import DEFAULT_POOL
from turbofan.operations import pools
from turbofan.protocol.commands import EditPool, GetPools, PoolSettings
from turbofan.store.queries.admin import POOLS
from turbofan.store.queries.overview import PoolUser, pool_users
from turbofan.web import urls
from turbofan.web.forms import Form
from turbofan.web.visit import FORM, Admin, Viewer, Visit

router = APIRouter()

SPECS_CONSULTED = 20


@router.get("/pools")
def manage(visit: Viewer) -> Response:
    return _pools_page(visit, "pools/manage.html", GetPools())


@router.get("/pool_usage")
def usage(visit: Viewer) -> Response:
    return _pools_page(visit, "pools/usage.html", GetPools(visit.form["name"] or None, detail=True))


def _pools_page(visit: Visit, template: str, question: GetPools) -> Response:
    rows = visit.rows(POOLS.where(name=question.name, name_pattern=visit.form.optional("q")))
    with visit.read() as connection:
        existing = {pool.name for pool in POOLS.fetch(connection)}
        users = pool_users(connection, question.name)
    use = {pool.name: pool for pool in visit.ask(question) or ()}
    missing = sorted((users.keys() | use.keys()) - existing)
    return visit.page(
        template, rows=rows, use=use, users=users, missing=missing, rate_text=rate_text
    )


@router.api_route("/pools/new", methods=FORM)
def create(visit: Admin) -> Response:
    form = visit.form
    with visit.read() as connection:
        users = pool_users(connection, form["name"])[form["name"]]
    if visit.is_post:
        pool = _read(form)
        if visit.submitted:
            with form.blaming("name"):
                pools.put(visit.actor, [pool], "fail")
                return visit.done(urls.page("pools"))
    elif users:
        form.fill({"slots": _slots_wanted(visit, form["name"], users)})
    return visit.page("forms/pool.html", pool=None, users=users, renaming=False)


@router.api_route("/pools/edit", methods=FORM)
def edit(visit: Admin) -> Response:
    form, pool = visit.form, _named(visit)
    with visit.read() as connection:
        users = pool_users(connection, pool.name)[pool.name]
    renaming = False
    form.merge(asdict(pool), visit.is_post)
    if visit.is_post:
        new = _read(form)
        if new.name != pool.name and pool.name == DEFAULT_POOL:
            form.reject("name", f"{DEFAULT_POOL} cannot be renamed.")
        renaming = visit.submitted and new.name not in (pool.name, form["confirmed"])
        if visit.submitted and not renaming:
            with form.blaming("name"):
                changed = dict(asdict(new).items() - asdict(pool).items())
                new_name = changed.pop("name", UNSET)
                pools.edit(visit.actor, EditPool(pool.name, new_name, **changed))
                return visit.done(urls.page("pools"))
    return visit.page("forms/pool.html", pool=pool, users=users, renaming=renaming)


@router.api_route("/pools/delete", methods=FORM)
def delete(visit: Admin) -> Response:
    pool = _named(visit)
    if visit.submitted:
        with visit.form.blaming():
            pools.delete(visit.actor, pool.name)
            return visit.done(urls.page("pools"))
    with visit.read() as connection:
        users = pool_users(connection, pool.name)[pool.name]
    return visit.page("forms/delete_pool.html", pool=pool, users=users)


def _slots_wanted(visit: Visit, name: str, users: list[PoolUser]) -> int:
    """Enough for the widest task, and for all the items that a stream would have in flight."""
    specs = (visit.backend.current(user.dag_id).spec for user in users[:SPECS_CONSULTED])
    in_flight = (
        task.stream.concurrency * sum(slots for pool, slots in task.all_needs() if pool == name)
        for spec in specs
        for task in spec.tasks
        if task.stream
    )
    return max([*(user.max_slots for user in users), *in_flight])


def _named(visit: Visit) -> PoolSettings:
    return pools.get(visit.backend, visit.form["pool"])


def _read(form: Form) -> PoolSettings:
    rate = form.optional("rate")
    if rate and parse_rate(rate) is None:
        form.reject("rate", f"Give {RATE_FORM}, or leave it empty.")
    return PoolSettings(
        form.text("name", required=True),
        form.integer("slots", -1, required=True) or 0,
        form.optional("description"),
        form.flag("include_deferred"),
        rate,
    )
