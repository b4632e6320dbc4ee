"""Builds a FastAPI app with a bearer token, a limit on request bodies, and errors as JSON."""

import hmac
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recpilot_jax.errors import RecPilotError, first_fault

OPEN_PATHS = ("/health", "/docs", "/openapi.json")


class Guard:
    """ASGI middleware that refuses a request with a wrong token or too large a body.

    It refuses before the body is read if the headers allow, or else once the limit is passed.
    """

    def __init__(self, app: ASGIApp, token: str, most_bytes: int) -> None:
        self._app, self._token, self._most_bytes = app, token.encode(), most_bytes
        self._too_large = f"A body may have at most {most_bytes:,} bytes."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._refusal(scope) if scope["type"] == "http" else None
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._most_bytes:
                raise HTTPException(413, self._too_large)
            return message

        await (answer or self._app)(scope, counted, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self._token and scope["path"] not in OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").encode("latin-1").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given, self._token):
                detail = "Send the service's token, as Authorization: Bearer TOKEN."
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > self._most_bytes:
            return JSONResponse({"detail": self._too_large}, 413)
        return None


def make_app(title: str, token: str, most_bytes: int, **options: Any) -> FastAPI:
    """Returns a guarded app with no routes. An empty token opens it to whoever can reach it."""
    app = FastAPI(title=title, version=version("recpilot-jax"), redoc_url=None, **options)
    app.add_middleware(Guard, token=token, most_bytes=most_bytes)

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

    if token:
        _describe_token(app)
    return app


def _describe_token(app: FastAPI) -> None:
    """Declares the bearer token in the OpenAPI document, so that `/docs` can send it."""
    plain = app.openapi

    def described() -> dict[str, Any]:
        schema = plain()
        bearer = {"token": {"type": "http", "scheme": "bearer"}}
        schema.setdefault("components", {})["securitySchemes"] = bearer
        return schema | {"security": [{"token": []}]}

    app.openapi = described  # type: ignore[method-assign]


def overloaded(detail: str, seconds: int = 1) -> HTTPException:
    """Returns a 429 error that asks the caller to retry after `seconds`."""
    return HTTPException(429, detail, {"Retry-After": str(seconds)})
