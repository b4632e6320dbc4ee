"""What the commands share: how they start, their flags, and how they report errors."""

import importlib
import sys
from typing import NoReturn

from recpilot_jax.process.signals import exit_on_signals


def launch(command: str) -> NoReturn:
    """Runs `python -m recpilot_jax.COMMAND`: handles signals, and only then imports it."""
    exit_on_signals()
    sys.exit(importlib.import_module(f"recpilot_jax.{command}").main())
