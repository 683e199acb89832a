"""Single sign-on: OpenID Connect's authorization code flow, as Authlib carries it out.

`begin` sends the browser to the provider. The state, the nonce and the PKCE verifier wait in a
signed cookie, so any server of the store can take the answer. `finish` trades the answer's code for
an ID token, and checks its signature, issuer, audience, expiry and nonce.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import FastAPI, Request, Response
from joserfc.errors import JoseError
from starlette.middleware.sessions import SessionMiddleware

from turbofan.errors import Unauthorized, Unavailable
from turbofan.operations.sign_in_rules import OidcRules

log = logging.getLogger(__name__)

PATIENCE_S = 600
"""How long someone may take to sign in at the provider."""
TIMEOUT_S = 10


class SingleSignOn:
    def __init__(self, ui: FastAPI, rules: OidcRules, cookie_key: bytes, prefix: str) -> None:
        self._rules = rules
        # On the host that the provider sends the browser back to, which then has the cookie.
        self.start_url = f"{rules.base_url}/login/sso"
        self._provider: Any = OAuth().register(
            "provider",
            client_id=rules.client_id,
            client_secret=rules.client_secret or None,
            server_metadata_url=f"{rules.issuer}/.well-known/openid-configuration",
            client_kwargs={
                "scope": rules.scopes,
                "code_challenge_method": "S256",
                "timeout": TIMEOUT_S,
            },
        )
        ui.add_middleware(
            SessionMiddleware,
            secret_key=cookie_key.hex(),
            session_cookie="turbofan_sso",
            max_age=PATIENCE_S,
            path=f"{prefix}/login",
            https_only=rules.base_url.startswith("https:"),
        )

    async def begin(self, request: Request, next_page: str) -> Response:
        request.session["next"] = next_page
        with self._explaining():
            callback = f"{self._rules.base_url}/login/callback"
            response: Response = await self._provider.authorize_redirect(request, callback)
            return response

    async def finish(self, request: Request) -> tuple[dict[str, Any], str]:
        """The user's claims, and the page that they were on their way to."""
        issuer = self._rules.issuer
        expected = {
            "iss": {"essential": True, "values": [issuer, f"{issuer}/"]},
            "aud": {"essential": True, "values": [self._rules.client_id]},
        }
        with self._explaining():
            token = await self._provider.authorize_access_token(request, claims_options=expected)
            if not token.get("id_token"):
                raise Unauthorized("Single sign-on failed: the identity provider sent no ID token.")
            claims = dict(token["userinfo"])
            # Some providers keep the ID token small, and give the groups only when asked.
            has_userinfo = "userinfo_endpoint" in self._provider.server_metadata
            if has_userinfo and self._rules.groups_in(claims) is None:
                claims = await self._provider.userinfo(token=token) | claims
        return claims, request.session.pop("next", "")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """The cause goes to the log alone, since a link could put any text into it."""
        try:
            yield
        except (AuthlibBaseError, JoseError) as error:
            log.warning("A single sign-on was refused: %.300r", str(error))
            raise Unauthorized(
                "Single sign-on was refused, or took too long. Try again. If it goes on, "
                "the server's log has the cause."
            ) from None
        except (httpx2.HTTPError, ValueError, RuntimeError) as error:
            log.warning("The identity provider %s failed: %.300r", self._rules.issuer, error)
            raise Unavailable(
                f"The identity provider at {self._rules.issuer} does not answer as it should. "
                "The server's log has the cause."
            ) from None
