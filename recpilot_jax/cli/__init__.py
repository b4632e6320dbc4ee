"""What the commands share: how they start, their flags, and how they report errors."""

import gc
import importlib
import os
import sys
from typing import NoReturn

from recpilot_jax.process.signals import exit_on_signals


def set_up_process() -> None:
    """Prepares a command's process, before its slow imports. The Python API never calls it."""
    exit_on_signals()
    gc.set_threshold(50_000)  # A full collection walks all of JAX, and stalls a server for 0.1 s.
    # Idle BLAS threads would spin for 2^26 cycles, on the cores that XLA and DuckDB need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")


def launch(command: str) -> NoReturn:
    """Runs `python -m recpilot_jax.COMMAND`: handles signals, and only then imports it."""
    set_up_process()
    sys.exit(importlib.import_module(f"recpilot_jax.{command}").main())
