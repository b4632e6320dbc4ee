"""Checks for what an installation may lack: an optional dependency, or a POSIX system."""

import importlib
from typing import Any

from recpilot_jax.errors import RecPilotError


def import_extra(module: str, extra: str) -> Any:
    """Imports an optional dependency, or raises an error that names the pip extra which has it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RecPilotError(
            f"This needs the {extra} extra ({error}). "
            f"In the project's folder, run: pip install '.[{extra}]'"
        ) from error


def require_posix() -> None:
    """Refuses Windows, which has no `flock`, SIGHUP or resource limits."""
    try:
        importlib.import_module("fcntl")
    except ImportError:
        raise RecPilotError("RecPilot needs Linux or macOS. On Windows, use WSL.") from None
