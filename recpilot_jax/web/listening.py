"""Binds an HTTP service's socket and runs Uvicorn. Importing it needs no optional package."""

import argparse
import ipaddress
import os
import socket
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from recpilot_jax.errors import RecPilotError, require

if TYPE_CHECKING:
    from fastapi import FastAPI

READ_SECONDS = 20.0
"""The seconds that a client has to send a request's headers, and again to send its body."""
SHUTDOWN_SECONDS = 5
"""The seconds that open requests get to finish after a stop signal. Docker kills after 10 s."""


def add_listening_flags(parser: argparse.ArgumentParser, port: int, token_variable: str) -> None:
    about = (
        f"If the variable {token_variable} is set, requests must carry its value as a bearer "
        "token. A --host that other machines can reach needs a token."
    )
    group = parser.add_argument_group("listening", about)
    group.add_argument("--host", default="127.0.0.1", help="default: this machine only")
    group.add_argument("--port", type=int, default=port, help=f"default: {port}; 0 is any free one")
    group.add_argument(
        "--allow_no_token",
        action="store_true",
        help="let other machines call with no token, as behind a gateway that checks callers",
    )


def bind(flags: argparse.Namespace, token_variable: str) -> tuple[socket.socket, str]:
    """Returns a listening socket and the bearer token. Call it early, so a bad port fails fast."""
    host, port, token = flags.host, flags.port, os.environ.get(token_variable, "").strip()
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        address = socket.getaddrinfo(host or None, 0, family, flags=socket.AI_PASSIVE)[0][4][0]
        require(
            bool(token or flags.allow_no_token or ipaddress.ip_address(address).is_loopback),
            f"With no token, anyone who can reach {address} could use the service. Set "
            f"{token_variable}, or give --allow_no_token if a gateway checks its callers.",
        )
        return socket.create_server((address, port), family=family, backlog=2048), token
    except (OSError, OverflowError) as error:
        raise RecPilotError(f"Cannot listen on {host}, port {port}: {error}") from error


def listen(app: "FastAPI", bound: socket.socket) -> None:
    """Serves until SIGINT or SIGTERM, then calls `app.state.on_stop` and finishes open requests."""
    import uvicorn

    class Server(uvicorn.Server):
        idle_since: Mapping[tuple[Any, Any], float] = {}

        async def on_tick(self, counter: int) -> bool:
            """Closes each connection that takes too long to send a request's headers.

            Uvicorn's keep-alive timer starts only after a response, and ends at the next byte.
            """
            # A connection's `cycle` is its last request whose headers were complete.
            connections: set[Any] = self.server_state.connections
            idle = ((x, x.cycle) for x in connections if not x.cycle or x.cycle.response_complete)
            now = time.monotonic()
            self.idle_since = {key: self.idle_since.get(key, now) for key in idle}
            for (connection, _), since in self.idle_since.items():
                if now - since > READ_SECONDS:
                    connection.transport.abort()
            return await super().on_tick(counter)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            getattr(app.state, "on_stop", lambda: None)()
            await super().shutdown(sockets)

    host, port = bound.getsockname()[:2]
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    print(f"Listening on {address}. {address}/docs describes the routes.", flush=True)
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    Server(config).run([bound])
