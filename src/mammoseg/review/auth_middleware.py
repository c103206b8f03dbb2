"""Access control for the review server: only its own page, at a URL that contains the token, is answered.

The token is in the path and not in a cookie, since a browser sends a cookie to every port of the host.
"""

import secrets
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ALLOWED_HOSTS = ("127.0.0.1", "localhost")  # on any port, so that an SSH tunnel works
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AuthMiddleware:
    """Answers 403 to a request without a token or from another origin, and adds security headers to every response.

    Args:
        app: The application to protect.
        tokens: The accepted first path segments.
    """

    def __init__(self, app: ASGIApp, tokens: tuple[str, ...]) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        reason = self._find_rejection_reason(scope) if scope["type"] == "http" else None
        app = PlainTextResponse(reason, HTTPStatus.FORBIDDEN) if reason else self._app
        await app(scope, receive, send_with_headers)

    def _find_rejection_reason(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Against DNS rebinding: another site's name can resolve to this machine, but the browser still sends that name.
        if host.partition(":")[0] not in _ALLOWED_HOSTS:
            return "This server answers only to 127.0.0.1 and localhost."

        token = scope["path"].removeprefix("/").partition("/")[0].encode(errors="replace")
        if not any(secrets.compare_digest(token, accepted.encode()) for accepted in self._tokens):
            return "Open the link that `mammoseg review` printed. It changes each time the command starts."

        is_navigation = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        is_same_origin = headers.get("sec-fetch-site", "same-origin") == "same-origin"
        if headers.get("origin", f"http://{host}") != f"http://{host}" or not (is_same_origin or is_navigation):
            return "Another web page may not use this server."

        # A form cannot send this type, and a cross-origin script needs a preflight request, which is rejected above.
        if scope["method"] == "POST" and headers.get("content-type", "").partition(";")[0] != "application/json":
            return "The request must be JSON."
        return None
