"""Signing in and out, and the stream that keeps a page live."""

import re
from asyncio import to_thread
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse

from turbofan.errors import Forbidden, Unauthorized, Unavailable
from turbofan.operations.logins import Throttled
from turbofan.web import urls
from turbofan.web.forms import WHOLE_FORM, Form
from turbofan.web.site import Site
from turbofan.web.visit import COOKIE, FORM, Viewer, read_form, render

router = APIRouter()

# Browsers read `//host` and `/\host` as another site, and drop tabs and line breaks first.
_OWN_PAGE = re.compile(r"/[a-z][!-~]{0,1500}")

Sent = Annotated[Form, Depends(read_form)]


@router.api_route("/login", methods=FORM)
def login(request: Request, form: Sent) -> Response:
    if request.method == "POST":
        auth = _site(request).auth
        try:
            cookie = auth.sign_in(form.text("username"), form["password"], _address(request))
            return _signed_in(request, cookie, form["next"])
        except (Unauthorized, Throttled) as error:
            form.reject(WHOLE_FORM, str(error))
    return _login_page(request, form)


@router.get("/login/sso")
async def begin_single_sign_on(request: Request, form: Sent) -> Response:
    if sso := _site(request).sso:
        try:
            return await sso.begin(request, _own_page(form["next"]))
        except (Unauthorized, Unavailable) as error:
            form.reject(WHOLE_FORM, str(error))
            return _login_page(request, form)
    return RedirectResponse(urls.page("login"), 303)


@router.get("/login/callback")
async def finish_single_sign_on(request: Request, form: Sent) -> Response:
    site = _site(request)
    if site.sso:
        try:
            claims, next_page = await site.sso.finish(request)
            cookie = await to_thread(site.auth.sign_in_with_claims, claims, _address(request))
            return await to_thread(_signed_in, request, cookie, next_page)
        except (Unauthorized, Forbidden, Unavailable) as error:
            form.reject(WHOLE_FORM, str(error))
            return _login_page(request, form)
    return RedirectResponse(urls.page("login"), 303)


@router.post("/logout")
def logout(request: Request, _form: Sent) -> Response:
    """Needs no CSRF token, since an older tab has that of an earlier session.

    `read_form` has checked that one of this site's own pages sent it.
    """
    _site(request).auth.sign_out(request.cookies.get(COOKIE, ""))
    response = RedirectResponse(urls.page("login"), 303)
    response.delete_cookie(COOKIE, path=_cookie_path(), httponly=True, samesite="lax")
    return response


@router.get("/ui/events")
async def events(visit: Viewer, run: int = 0, seen: int = 0) -> Response:
    # One id that the store cannot hold would stop the poller that every browser shares.
    watched = run if 0 < run < 2**63 else None
    return StreamingResponse(
        visit.site.feed.events(watched, seen),
        media_type="text/event-stream",
        headers={"X-Accel-Buffering": "no"},
    )


def _login_page(request: Request, form: Form) -> Response:
    site = _site(request)
    sso_url = site.sso and f"{site.sso.start_url}?{urlencode({'next': _own_page(form['next'])})}"
    return render(
        request,
        "login.html",
        visit=None,
        form=form,
        sso_url=sso_url,
        takes_passwords=site.auth.rules.takes_passwords,
    )


def _signed_in(request: Request, cookie: str, next_page: str) -> Response:
    auth = _site(request).auth
    # The browser forgets its earlier cookie now, and could never sign that session out.
    auth.sign_out(request.cookies.get(COOKIE, ""))
    # A provider's redirect has no Origin header, and a proxy may not pass the scheme on.
    origin = request.headers.get("origin") or (auth.rules.oidc.base_url if auth.rules.oidc else "")
    response = RedirectResponse(_own_page(next_page), 303)
    # Lax, so that a link in an e-mail opens signed in. No GET changes anything.
    response.set_cookie(
        COOKIE,
        cookie,
        max_age=int(auth.lifetime.total_seconds()),
        path=_cookie_path(),
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https" or origin.startswith("https:"),
    )
    return response


def _own_page(address: str) -> str:
    prefix = urls.PREFIX.get()
    is_own = address.startswith(prefix) and _OWN_PAGE.fullmatch(address, len(prefix))
    return address if is_own else urls.page("dags")


def _cookie_path() -> str:
    """Other applications on the same host do not get the cookie."""
    return urls.PREFIX.get() or "/"


def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _address(request: Request) -> str:
    return request.client.host if request.client else ""
