"""Binds a service's socket and runs it. Its flags can be parsed with no extra installed."""

import argparse
import ipaddress
import socket
import sys
from typing import TYPE_CHECKING

from recpilot_jax.errors import RecPilotError

if TYPE_CHECKING:
    from fastapi import FastAPI


def add_listening_flags(parser: argparse.ArgumentParser, port: int, token_variable: str) -> None:
    about = f"If {token_variable} is set, requests must carry it as a bearer token."
    group = parser.add_argument_group("listening", about)
    group.add_argument("--host", default="127.0.0.1", help="default: this machine only")
    group.add_argument("--port", type=int, default=port, help=f"default: {port}; 0 is any free one")


def bind(host: str, port: int) -> socket.socket:
    """Opens the listening socket. Call it before loading, to report a port in use at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise RecPilotError(f"Cannot listen on {host}, port {port}: {error}") from error


def listen(app: "FastAPI", bound: socket.socket, has_token: bool) -> None:
    """Serves until SIGINT or SIGTERM, then calls `app.state.on_stop` and finishes open requests."""
    import uvicorn

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            getattr(app.state, "on_stop", lambda: None)()
            await super().shutdown(sockets)

    host, port = bound.getsockname()[:2]
    if not has_token and not ipaddress.ip_address(host).is_loopback:
        print(f"Warning: with no token, anyone who can reach {host} may use it.", file=sys.stderr)
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    print(f"Listening on {address}. {address}/docs describes the routes.", flush=True)
    Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([bound])
