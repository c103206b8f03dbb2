"""The HTTP server of the review page. It listens on the loopback interface only."""

import json
import secrets
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.results.annotations import RevisionConflictError
from mammoseg.review.actions import ActionRequest
from mammoseg.review.auth_middleware import AuthMiddleware
from mammoseg.review.errors import NotFoundError
from mammoseg.review.session import ReviewSession

_MAX_REQUEST_BYTES = 1_000_000
_SHUTDOWN_TIMEOUT_SECONDS = 3


class ReviewServer:
    """The port is bound at once, so a browser that connects before `run` waits.

    Args:
        session: The review session to serve.
        port: The TCP port, or 0 for any free one.
    """

    def __init__(self, session: ReviewSession, port: int = 0) -> None:
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            message = f"port {port} cannot be used ({describe_error(error)}); choose another --port"
            raise MammosegError(message) from None
        origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        token, one_time_token = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self.url = f"{origin}/{token}/"
        # Other users of the machine can read a browser's command line, so the URL that goes there works only once.
        self.one_time_url = f"{origin}/{one_time_token}"
        config = uvicorn.Config(
            create_app(session, token, one_time_token),
            log_level="warning",
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until `stop` is called."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        """Make `run` return. It only sets a flag, so it is safe in a signal handler."""
        self._server.should_exit = True


def create_app(session: ReviewSession, token: str, one_time_token: str) -> ASGIApp:
    """Return the ASGI application.

    Args:
        session: The review session to serve.
        token: The first path segment of every URL.
        one_time_token: A path that redirects to `token`, once.
    """
    unredeemed_tokens = [token]

    def redeem_token() -> Response:
        if not unredeemed_tokens:
            return PlainTextResponse("This link has been used.", HTTPStatus.FORBIDDEN)
        return RedirectResponse(f"/{unredeemed_tokens.pop()}/")

    def get_page() -> Response:
        return HTMLResponse(session.render_page())

    def get_search_index() -> Response:
        return PlainTextResponse(session.worklist.get_search_index())

    def get_study(key: str) -> Response:
        return JSONResponse(session.get_study_payload(key))

    def post_action(body: bytes, key: str) -> Response:
        return JSONResponse(session.submit_action(key, ActionRequest.model_validate_json(body)))

    def get_preview(key: str, name: str) -> Response:
        return FileResponse(session.get_preview_path(key, name))

    def get_pixels(key: str, name: str, resolution: str) -> Response:
        pixels, metadata = session.load_image(key, name).get_pixels(full_resolution=resolution == "full")
        content = pixels.astype("<u2", copy=False).tobytes()
        return Response(content, headers={"X-Pixels": json.dumps(metadata)}, media_type="application/octet-stream")

    routes = [
        Route("/", _wrap_endpoint(get_page)),
        Route("/words", _wrap_endpoint(get_search_index)),
        Route("/studies/{key}", _wrap_endpoint(get_study)),
        Route("/studies/{key}/actions", _wrap_endpoint(post_action), methods=["POST"]),
        Route("/studies/{key}/{name}/picture", _wrap_endpoint(get_preview)),
        Route("/studies/{key}/{name}/pixels/{resolution}", _wrap_endpoint(get_pixels)),
    ]
    app = Starlette(
        routes=[Route(f"/{one_time_token}", _wrap_endpoint(redeem_token)), Mount(f"/{token}", routes=routes)]
    )
    return AuthMiddleware(app, (token, one_time_token))


def _wrap_endpoint(handler: Callable[..., Response]) -> Callable[[Request], Awaitable[Response]]:
    """Run `handler` in a thread, with a POST's body and the path parameters, and map errors to status codes."""

    async def handle_request(request: Request) -> Response:
        try:
            arguments = [await _read_body(request)] if request.method == "POST" else []
            return await run_in_threadpool(handler, *arguments, **request.path_params)
        except NotFoundError as error:
            return PlainTextResponse(describe_error(error), HTTPStatus.NOT_FOUND)
        except RevisionConflictError as error:
            return PlainTextResponse(describe_error(error), HTTPStatus.CONFLICT)
        except (MammosegError, ValidationError) as error:
            return PlainTextResponse(describe_error(error), HTTPStatus.UNPROCESSABLE_ENTITY)
        except OSError as error:
            message = f"The results directory cannot be used: {error.strerror or describe_error(error)}"
            return PlainTextResponse(message, HTTPStatus.SERVICE_UNAVAILABLE)

    return handle_request


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_REQUEST_BYTES:
            raise MammosegError(f"the request is over the limit of {_MAX_REQUEST_BYTES:,} bytes")
    return bytes(body)
