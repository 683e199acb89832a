"""Single sign-on in a real browser, against an OpenID provider on loopback."""

import json
import re
import threading
from operator import attrgetter
from urllib.parse import parse_qs, urlsplit

import flask
import httpx
import oidc_provider_mock
import pytest
import werkzeug.serving
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from fastapi.testclient import TestClient
from joserfc import jws, jwt
from joserfc.jwk import RSAKey
from oidc_provider_mock._app import OpenIDCode
from playwright.sync_api import expect

from tests.support.commands import Commands
from tests.support.product import PASSWORD
from tests.support.rest import Rest
from tests.support.waiting import free_port
from tests.support.web import Visitor, chromium, tab
from turbofan.service.app import create_app
from turbofan.store.access import users

GROUPS = {"ada": ["staff", "platform"], "vera": ["staff"], "guest": ["visitors"]}
REFUSED = "Single sign-on was refused"


class Provider:
    """The mock, with a hook that changes the ID token that it gives out."""

    def __init__(self):
        people = [
            oidc_provider_mock.User(
                sub=f"id-{name}", claims={"preferred_username": name, "groups": groups}
            )
            for name, groups in GROUPS.items()
        ]
        app = oidc_provider_mock.app(require_nonce=True, user_claims=people)
        app.add_url_rule("/favicon.ico", "icon", lambda: ("", 204))
        app.after_request(self._intercept)
        self.server = werkzeug.serving.make_server("127.0.0.1", 0, app, threaded=True)
        self.url = f"http://localhost:{self.server.server_port}"
        self.change = None
        self.id_tokens, self.verifiers = [], []

    def _intercept(self, response):
        if response.mimetype == "text/html":
            # Its pages take a style sheet from another host.
            response.set_data(re.sub(r"<link[^>]*>", "", response.get_data(as_text=True)))
        if "id_token" in (reply := response.get_json(silent=True) or {}):
            self.key = RSAKey.import_key(
                flask.g.oidc_provider_mock_storage.jwk.as_dict(is_private=True)
            )
            self.id_tokens.append(reply["id_token"])
            self.verifiers.append(flask.request.form.get("code_verifier"))
            if self.change:
                response.set_data(json.dumps(reply | {"id_token": self.change(reply["id_token"])}))
        return response

    def signed_again(self, id_token, key=None, **changes):
        old = jws.extract_compact(id_token.encode())
        claims = {k: v for k, v in (json.loads(old.payload) | changes).items() if v is not None}
        return jwt.encode(old.headers(), claims, key or self.key)


def adapt_to_authlib(patch):
    """oidc-provider-mock 0.3.4 uses names of Authlib's provider half that 1.10 has replaced."""
    for name in ("redirect_uri", "data"):
        moved = property(attrgetter(f"payload.{name}"))
        patch.setattr(FlaskOAuth2Request, name, moved, raising=False)
    patch.setattr(
        OpenIDCode, "get_client_claims", lambda self, _: {"iss": self.get_jwt_config(None)["iss"]}
    )
    patch.setattr(
        OpenIDCode, "resolve_client_private_key", lambda self, _: self.get_jwt_config(None)["key"]
    )


@pytest.fixture(scope="module")
def running_provider():
    provider = Provider()
    threading.Thread(target=provider.server.serve_forever).start()
    with pytest.MonkeyPatch.context() as patch:
        adapt_to_authlib(patch)
        yield provider
    provider.server.shutdown()
    provider.server.server_close()


@pytest.fixture
def provider(running_provider):
    running_provider.change = None
    return running_provider


def settings_for(issuer):
    return {
        "TURBOFAN_OIDC_ISSUER": issuer,
        "TURBOFAN_OIDC_CLIENT_ID": "turbofan",
        "TURBOFAN_OIDC_CLIENT_SECRET": "a client secret",
        "TURBOFAN_OIDC_ADMIN_GROUPS": "platform",
        "TURBOFAN_OIDC_VIEWER_GROUPS": "staff",
        "NO_PROXY": "*",
    }


@pytest.fixture(scope="module")
def server(shared_product, running_provider):
    users.ensure_admin(shared_product.database)
    only_sso = settings_for(running_provider.url) | {"TURBOFAN_PASSWORD_LOGIN": "false"}
    return shared_product.serve(env=only_sso)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, server, provider):
    with tab(browser, server) as page:
        yield page


def sign_in(page, name, start="/dags"):
    page.goto(start)
    page.get_by_role("link", name="Sign in with single sign-on").click()
    page.get_by_role("button", name=f"id-{name}").click()


def assert_kept_out(page, message):
    expect(page.get_by_role("alert")).to_contain_text(message)
    page.goto("/dags")
    assert urlsplit(page.url).path == "/login"


def test_a_group_gives_its_role_and_the_user_lands_where_they_were_going(
    shared_product, server, provider, page
):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    sign_in(page, "ada", "/tokens")

    expect(page.locator(".who")).to_have_text("adaAdmin")
    assert page.url == f"{server.url}/tokens"
    query = parse_qs(urlsplit(next(url for url in asked if "/oauth2/authorize" in url)).query)
    assert query["code_challenge"] == [create_s256_code_challenge(provider.verifiers[-1])]

    page.get_by_role("link", name="+ Token").click()
    page.get_by_label("Name").fill("nightly")
    page.get_by_role("button", name="Create").click()
    script = Rest(server.url, page.get_by_label("Token", exact=True).input_value())
    script.get("dags")
    page.get_by_role("link", name="Done").click()
    expect(page.get_by_role("row", name="nightly")).to_contain_text("by ada")

    cli = Commands(shared_product)
    entry = cli.json("audit", "--event", "sign_in", "--user", "ada")[0]
    assert {"method": "oidc", "subject": "id-ada"}.items() <= entry["details"].items()
    page.goto("about:blank")  # A live page would log the refusal of its next refresh.
    cli("users", "sign-out", "ada")
    assert page.request.get("/dags").url.endswith("/login?next=%2Fdags")


def test_groups_that_the_id_token_lacks_are_asked_for(provider, page):
    provider.change = lambda token: provider.signed_again(token, groups=None)
    sign_in(page, "vera")

    expect(page.locator(".who")).to_have_text("veraViewer")


def test_someone_in_no_mapped_group_gets_no_access(shared_product, page):
    sign_in(page, "guest")

    assert_kept_out(page, "none of your groups has a role")
    entries = Commands(shared_product).json("audit", "--user", "guest")
    assert [entry["event"] for entry in entries] == ["sign_in_refused"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"iat": 1000, "exp": 2000}, "expired"),
        ({"key": "another"}, "signature"),
        pytest.param({"aud": ["other"], "azp": "turbofan"}, "aud", marks=pytest.mark.slow),
        pytest.param({"iss": "http://localhost:1"}, "iss", marks=pytest.mark.slow),
    ],
    ids=["expired", "wrongly signed", "for another client", "of another issuer"],
)
def test_a_bad_id_token_is_refused(server, provider, page, changes, cause):
    def change(token):
        if "key" not in changes:
            return provider.signed_again(token, **changes)
        kid = jws.extract_compact(token.encode()).headers().get("kid") or provider.key.kid
        return provider.signed_again(token, RSAKey.generate_key(2048, {"kid": kid}))

    provider.change = change
    sign_in(page, "ada")

    assert_kept_out(page, REFUSED)
    assert cause in server.output.read_text().splitlines()[-1]


def test_neither_an_id_token_nor_the_providers_answer_can_be_used_twice(server, provider, page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    sign_in(page, "ada")
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/login")

    page.goto(next(url for url in asked if "/login/callback?" in url))
    assert_kept_out(page, REFUSED)
    assert "state" in server.output.read_text().splitlines()[-1]

    first = provider.id_tokens[-1]
    provider.change = lambda _token: first
    sign_in(page, "ada")
    assert_kept_out(page, REFUSED)
    assert "nonce" in server.output.read_text().splitlines()[-1]


def test_with_passwords_off_no_password_or_earlier_login_opens_anything(shared_product, server):
    earlier = TestClient(create_app(shared_product.database))
    credentials = {"username": "admin", "password": PASSWORD}
    token = earlier.post("/auth/token", json=credentials).json()["access_token"]
    cookies = dict(Visitor(earlier).client.cookies)

    with httpx.Client(base_url=server.url, trust_env=False, cookies=cookies) as http:
        assert http.get("/dags").status_code == 303
        assert 'type="password"' not in http.get("/login").text
        assert "turned off" in http.post("/login", data=credentials).text
        assert http.post("/auth/token", json=credentials).status_code == 401
        assert http.get("/metrics", auth=("admin", PASSWORD)).status_code == 401
    Rest(server.url, token).get("dags", 401)


def test_passwords_still_work_while_the_provider_is_down(product):
    product.env |= settings_for(f"http://127.0.0.1:{free_port()}")
    product.env["AIRFLOW__API__BASE_URL"] = "http://testserver"
    users.ensure_admin(product.database)
    client = TestClient(create_app(product.database))

    assert "does not answer" in client.get("/login/sso").text
    assert "Sign out" in Visitor(client).get("/dags")
