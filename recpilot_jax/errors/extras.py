"""Importing a package that only an extra installs."""

import importlib
from typing import Any

from recpilot_jax.errors import RecPilotError


def import_extra(module: str, extra: str) -> Any:
    """Imports a module, or raises an error that says which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RecPilotError(
            f"This needs the {extra} extra ({error}). "
            f"In the project's folder, run: pip install '.[{extra}]'"
        ) from error
