"""Signing in and out, and the stream that keeps a page live."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse

from turbofan.errors import Unauthorized
from turbofan.operations.logins import Throttled
from turbofan.web.forms import WHOLE_FORM, Form
from turbofan.web.site import Site
from turbofan.web.visit import COOKIE, FORM, Viewer, read_form, render

router = APIRouter()

# Browsers read `//host` and `/\host` as another site, and drop tabs and line breaks first.
_OWN_PAGE = re.compile(r"/[a-z][!-~]*")


@router.api_route("/login", methods=FORM)
def login(request: Request, form: Annotated[Form, Depends(read_form)]) -> Response:
    site: Site = request.app.state.site
    if request.method == "POST":
        address = request.client.host if request.client else ""
        try:
            token = site.auth.login(form.text("username"), form["password"], address)
        except (Unauthorized, Throttled) as error:
            form.reject(WHOLE_FORM, str(error))
        else:
            response = RedirectResponse(
                form["next"] if _OWN_PAGE.fullmatch(form["next"]) else "/dags", 303
            )
            # Lax, so that a link in an e-mail opens signed in. No GET changes anything.
            response.set_cookie(
                COOKIE,
                token,
                max_age=int(site.auth.lifetime.total_seconds()),
                httponly=True,
                samesite="lax",
                secure=request.url.scheme == "https"
                or request.headers.get("origin", "").startswith("https:"),
            )
            return response
    return render(request, "login.html", visit=None, form=form)


@router.post("/logout")
def logout(_visit: Viewer) -> Response:
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE, httponly=True, samesite="lax")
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
