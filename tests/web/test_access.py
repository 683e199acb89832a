"""Logins, roles, forged requests and secrets. None of it needs a scheduler."""

import re

import pytest
from fastapi.testclient import TestClient

from tests.support.product import PASSWORD
from tests.support.web import Visitor
from turbofan.service.app import create_app
from turbofan.store.access import users
from turbofan.store.access.users import Role
from turbofan.store.secrets import connections, variables
from turbofan.web.pages import ROUTERS

ROUTES = sorted(
    (re.sub(r"\{[^}]+\}", "1", route.path), method)
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
    if not route.path.startswith("/login")
)
POSTS = [path for path, method in ROUTES if method == "POST"]


@pytest.fixture(scope="module")
def app(shared_product):
    with shared_product.database.write() as connection:
        for role in Role:
            users.add_user(connection, role.value, role, PASSWORD)
    return create_app(shared_product.database)


@pytest.fixture
def stranger(app):
    return TestClient(app, follow_redirects=False)


@pytest.fixture(scope="module")
def visitors(app):
    return {role: Visitor(TestClient(app, follow_redirects=False), role.value) for role in Role}


@pytest.fixture
def admin(visitors):
    return visitors[Role.ADMIN]


@pytest.fixture
def stored(shared_product):
    def read(module, name):
        with shared_product.database.read() as connection:
            return module.find(connection, shared_product.database.cipher, name)

    return read


def test_every_route_sends_a_stranger_to_the_login(stranger):
    stranger.cookies["turbofan_session"] = "made.up.token"
    for path, method in ROUTES:
        reply = stranger.request(method, path, follow_redirects=True)
        assert reply.url.path == "/login", (method, path)


def test_the_cookie_is_hidden_from_scripts_and_other_sites(admin, stranger):
    cookie = admin.login.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Secure" not in cookie
    credentials = {"username": "admin", "password": PASSWORD}
    assert (
        "Secure"
        in stranger.post("https://testserver/login", data=credentials).headers["Set-Cookie"]
    )


def test_the_cookie_does_not_open_the_api(admin):
    assert admin.client.get("/api/v2/dags").status_code == 401


@pytest.mark.parametrize("elsewhere", ["//host", "/\\host", "/\t/host", "https://host/"])
def test_the_login_leads_to_no_other_site(stranger, elsewhere):
    reply = stranger.post(
        "/login", data={"username": "admin", "password": PASSWORD, "next": elsewhere}
    )
    assert reply.headers["Location"] == "/dags"


def test_a_new_password_ends_the_session(shared_product, stranger):
    with shared_product.database.write() as connection:
        users.add_user(connection, "leaver", Role.VIEWER, PASSWORD)
    visitor = Visitor(stranger, "leaver")
    with shared_product.database.write() as connection:
        users.set_password(connection, "leaver", "another password")
    assert visitor.client.get("/dags").headers["Location"] == "/login?next=%2Fdags"


def test_signing_out_ends_that_session_on_the_server_and_no_other(app, admin, stranger):
    visitor = Visitor(stranger)
    kept = TestClient(app, follow_redirects=False, cookies=dict(stranger.cookies))
    assert kept.get("/dags").status_code == 200

    visitor.submit("/logout")

    assert kept.get("/dags").status_code == 303
    assert kept.post("/dags/1/trigger", data={"csrf": visitor.csrf}).headers["Location"] == "/login"
    admin.get("/dags")


def test_an_older_tab_signs_out_the_present_session_and_the_earlier_one_is_gone(app, stranger):
    older_tab = Visitor(stranger)
    earlier = dict(stranger.cookies)
    assert Visitor(stranger).csrf != older_tab.csrf
    present = dict(stranger.cookies)

    assert older_tab.submit("/logout") == "/login"

    for cookies in (earlier, present):
        assert TestClient(app, cookies=cookies).get("/dags").url.path == "/login"
    assert older_tab.submit("/logout") == "/login"


def test_no_change_is_taken_without_the_sessions_own_token(visitors, admin):
    for path in set(POSTS) - {"/logout"}:
        for token in ("", "é", visitors[Role.VIEWER].csrf):
            assert admin.post(path, csrf=token).status_code == 403, path


@pytest.mark.parametrize(
    "header", [{"Sec-Fetch-Site": "same-site"}, {"Origin": "http://testserver:81"}]
)
def test_no_form_is_taken_from_another_origin(admin, header):
    fields = {"csrf": admin.csrf, "username": "admin", "password": PASSWORD}
    for path in ("/login", *POSTS):
        assert admin.client.post(path, data=fields, headers=header).status_code == 403, path


def test_a_viewer_changes_nothing_and_sees_no_secret(visitors):
    viewer = visitors[Role.VIEWER]
    assert [
        path for path in POSTS if path != "/logout" and viewer.post(path).status_code != 403
    ] == []
    for path in (
        "/variables",
        "/connections",
        "/variables/edit?key=k",
        "/connections/edit",
        "/tokens",
    ):
        assert viewer.client.get(path).status_code == 403
    assert "+ Pool" not in viewer.get("/pools")


def test_an_operator_is_kept_from_administration(visitors):
    operator = visitors[Role.OPERATOR]
    for path in POSTS:
        if (
            path.startswith(("/pools", "/variables", "/connections", "/tokens"))
            or path == "/dags/1/delete"
        ):
            assert operator.post(path).status_code == 403, path
    assert operator.client.get("/variables").status_code == 403
    assert operator.post("/dags/1/trigger").status_code == 404


def test_pages_allow_only_their_own_scripts_and_are_not_cached(admin):
    for path in ("/login", "/dags", "/nowhere"):
        headers = admin.client.get(path).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert set(re.findall(r" ([^ ;]+)(?=;|$)", policy)) == {"'none'", "'self'"}
        assert headers["Cache-Control"] == "no-store"


def test_a_connections_secrets_never_come_back_and_outlive_an_edit(admin, stored):
    fields = {"conn_id": "crm", "conn_type": "http"}
    secrets = {"password": "hunter2", "extra": '{"api_key": "hunter3", "region": "eu"}'}
    secrets["host"] = "https://me:hunter4@h"
    admin.submit("/connections/new", **fields, **secrets)
    refused = admin.post("/connections/new", **fields, **secrets, port="many").text
    for page in (admin.get("/connections"), admin.get("/connections/edit?conn_id=crm"), refused):
        assert "crm" in page and "hunter" not in page

    shown = admin.fields("/connections/edit?conn_id=crm")
    admin.submit("/connections/edit", **shown | {"extra.text1": ', "region": "us"}'})
    conn = stored(connections, "crm")
    assert (conn.password, conn.extras()) == ("hunter2", {"api_key": "hunter3", "region": "us"})
    assert conn.host == "https://me:hunter4@h"
    shown = admin.fields("/connections/edit?conn_id=crm")
    admin.submit("/connections/edit", **shown, remove_password="on")
    assert stored(connections, "crm").password is None


def test_a_link_cannot_put_another_host_in_a_connections_form(admin):
    admin.submit("/connections/new", conn_id="bank", conn_type="http", password="p")
    assert "elsewhere" not in admin.get("/connections/edit?conn_id=bank&host=elsewhere")


def test_a_variables_secrets_never_come_back_and_outlive_an_edit(admin, stored):
    admin.submit("/variables/new", key="slack_token", value="hunter2")
    admin.submit("/variables/new", key="config", value='{"password": "hunter3", "size": 1}')
    admin.submit("/variables/new", key="broken", value='{"password": "hunter4", size: 1')
    assert "***" in admin.get("/variables") and "hunter" not in admin.get("/variables")
    forms = {
        key: admin.fields(f"/variables/edit?key={key}")
        for key in ("slack_token", "config", "broken")
    }
    assert "***" not in str(forms) and "hunter" not in str(forms)
    admin.submit("/variables/edit", **forms["slack_token"] | {"description": "The bot's"})
    admin.submit("/variables/edit", **forms["config"] | {"value.text1": ', "size": 2}'})
    stale = admin.post("/variables/edit", **forms["config"] | {"value.text1": "}"})
    assert "has changed since the form was opened" in stale.text
    assert stored(variables, "slack_token").value == "hunter2"
    assert stored(variables, "config").value == '{"password": "hunter3", "size": 2}'


def test_a_link_cannot_put_a_value_or_a_choice_in_a_variables_form(admin):
    admin.submit("/variables/new", key="linked", value='{"token": "t"}')
    path = "/variables/edit?key=linked"
    assert admin.fields(f"{path}&value.text0=x&value.choice0=remove") == admin.fields(path)


def test_a_taken_key_is_refused_beside_its_field_and_overwrites_nothing(admin, stored):
    admin.submit("/variables/new", key="taken", value="one\r\ntwo")
    page = admin.post("/variables/new", key="taken", value="three").text
    assert re.search(r'id="m-key" class="wrong">Variable &#39;taken&#39; already exists', page)
    assert "\nthree</textarea>" in page
    assert stored(variables, "taken").value == "one\ntwo"
    admin.submit("/variables/delete", name="taken")
    assert stored(variables, "taken") is None


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/dags/absent", 404, "There is no DAG &#39;absent&#39;"),
        ("/nowhere", 404, "nothing at this address"),
        ("/dags/a%00b", 400, "NUL"),
        (f"/assets/{10**30}", 400, "outside what the store can hold"),
        ("/dags/d/runs/r/cancel?task=t&map_index=x", 400, "does not name a task instance"),
        ("/dag_runs?after=soon&page=0", 200, "Enter a date and time"),
    ],
)
def test_a_bad_address_is_explained(admin, path, status, text):
    reply = admin.client.get(path)
    assert reply.status_code == status and text in reply.text


def test_an_oversized_form_is_refused(admin, stored):
    assert admin.post("/variables/new", key="big", value="x" * 3_000_000).status_code == 413
    assert stored(variables, "big") is None
