"""Builds a FastAPI app with a bearer token, a limit on request bodies, and errors as JSON."""

import asyncio
import dataclasses
import hmac
from collections.abc import Callable, Coroutine
from importlib.metadata import version
from typing import Any, get_type_hints

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic_core import from_json
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recpilot_jax.errors import RecPilotError, first_fault
from recpilot_jax.web import listening

OPEN_PATHS = ("/health", "/docs", "/openapi.json")
DOCS_FILES = "/docs-files"
"""The path that serves the script and style of `/docs`, so that the page needs no internet."""


class _AnyText(PathConvertor):
    """Matches the rest of a URL path as a user's id, which may contain a line break."""

    regex = "(?s:.*)"


register_url_convertor("any_text", _AnyText())


@dataclasses.dataclass
class Guard:
    """ASGI middleware that refuses a request with a wrong token, or too large or slow a body.

    It refuses before reading the body if the headers show the fault, or else at the limit.
    """

    app: ASGIApp
    token: str
    most_bytes: int
    open_folders: tuple[str, ...]
    """The path prefixes that need no token."""
    refusal_page: str
    """The HTML page, if any, that answers a request for a `.html` path without the bearer token."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        received, has_answered = 0, False
        deadline: float | None = asyncio.get_running_loop().time() + listening.READ_SECONDS

        async def limited() -> Message:
            nonlocal received, deadline
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                detail = f"The body did not arrive within {listening.READ_SECONDS:g} s."
                raise HTTPException(408, detail, {"Connection": "close"}) from None
            if not message.get("more_body"):
                deadline = None
            received += len(message.get("body", b""))
            if received > self.most_bytes:
                raise HTTPException(413, self._too_large)
            return message

        async def noted(message: Message) -> None:
            nonlocal has_answered
            has_answered = True
            await send(message)

        try:
            await (self._refusal(scope) or self.app)(scope, limited, noted)
        except asyncio.CancelledError:  # Uvicorn cancels what outlasts the time to shut down.
            if not has_answered:
                stopping = JSONResponse({"detail": "The service is stopping."}, 503)
                await stopping(scope, receive, send)

    @property
    def _too_large(self) -> str:
        return f"A body may have at most {self.most_bytes:,} bytes."

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path = Headers(scope=scope), scope["path"]
        if self.token and path not in OPEN_PATHS and not path.startswith(self.open_folders):
            scheme, _, given = headers.get("authorization", "").encode("latin-1").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given, self.token.encode()):
                detail = "Send the service's token, as Authorization: Bearer TOKEN."
                if self.refusal_page and path.endswith(".html"):
                    return HTMLResponse(self.refusal_page, 401, {"WWW-Authenticate": "Bearer"})
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > self.most_bytes:
            return JSONResponse({"detail": self._too_large}, 413)
        return None


class BodyRoute(APIRoute):
    """A route to a coroutine function that takes one pydantic model and returns a `Response`.

    A valid body goes straight to that function, since FastAPI's search for parameters and
    dependencies is slow. FastAPI handles any other request, and so words every refusal.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        general = super().get_route_handler()
        (model,) = (x for name, x in get_type_hints(self.endpoint).items() if name != "return")

        async def handle(request: Request) -> Response:
            if request.headers.get("content-type", "").partition(";")[0] != "application/json":
                return await general(request)
            try:
                body = model.model_validate(from_json(await request.body()))
            except (ValueError, ClientDisconnect):
                return await general(request)
            return await self.endpoint(body)

        return handle


def make_app(
    title: str,
    token: str,
    most_bytes: int,
    open_folders: tuple[str, ...] = (),
    refusal_page: str = "",
    **options: Any,
) -> FastAPI:
    """Returns a FastAPI app that checks the bearer `token`, unless it is empty, and body sizes."""
    options |= {"title": title, "version": version("recpilot-jax"), "static_url": DOCS_FILES}
    # By default the page would send the service's address to an online validator.
    app = FastAPIOffline(redoc_url=None, swagger_ui_parameters={"validatorUrl": None}, **options)
    open_folders += (f"{DOCS_FILES}/",)
    app.add_middleware(lambda app: Guard(app, token, most_bytes, open_folders, refusal_page))
    if token:  # `Guard` checks the token. This only declares it, so that `/docs` can send it.
        app.router.dependencies.append(Depends(HTTPBearer(scheme_name="token", auto_error=False)))

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        fault, detail = error.errors()[0], first_fault(error.errors())
        if fault["type"] == "json_invalid":
            detail = f"Invalid JSON at character {fault['loc'][1]}: {fault['ctx']['error']}."
        elif isinstance(error.body, bytes):
            detail = "Send the body with Content-Type: application/json."
        return JSONResponse({"detail": detail}, 422)

    @app.exception_handler(RecPilotError)
    async def refused(_: Request, error: RecPilotError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422)

    return app


def overloaded(detail: str, seconds: int = 1) -> HTTPException:
    """Returns a 429 error that asks the caller to retry after `seconds`."""
    return HTTPException(429, detail, {"Retry-After": str(seconds)})
