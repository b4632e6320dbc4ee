"""The argument parser and the error handling that every command shares."""

import argparse
import contextlib
import dataclasses
import logging
import sys
from collections.abc import Iterator
from typing import Any

from recpilot_jax.errors import RecPilotError
from recpilot_jax.storage.buckets import explained
from recpilot_jax.storage.paths import locate

NOT_PASSED = 3
"""The exit status of a command whose gate does not let a model pass."""


@dataclasses.dataclass(frozen=True)
class Flags:
    """Adds flags to a parser, or to one of its groups."""

    group: argparse._ActionsContainer

    def __call__(self, name: str, metavar: str | None, help: str, **settings: Any) -> None:
        """Adds a flag that takes a value. Its help ends with any default."""
        help += "; default: %(default)s" if settings.get("default") else ""
        self.group.add_argument(name, metavar=metavar, help=help, **settings)

    def path(self, name: str, metavar: str, help: str, required: bool = True) -> None:
        """Adds a flag that takes a local or gs:// path."""
        self(name, metavar, help, type=locate, required=required)

    def switch(self, name: str, help: str) -> None:
        self.group.add_argument(name, action="store_true", help=help)


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"recpilot {name}", description=description, allow_abbrev=False)


def _ignore_closed_loop(unraisable: "sys.UnraisableHookArgs") -> None:
    """Hides the error of TensorStore calling into an event loop that Orbax closed on failed I/O."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


@contextlib.contextmanager
def errors_as_messages() -> Iterator[None]:
    """Turns an error that the user can fix into a one-line message and exit status 1."""
    # Orbax and grain warn about their own internals through absl, and log errors that they raise.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = _ignore_closed_loop
    try:
        with explained():
            yield
    except (RecPilotError, OSError, UnicodeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
