"""What every command shares: flags, and errors as messages."""

import argparse
import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from recpilot_jax.data.formats import FORMATS
from recpilot_jax.errors import RecPilotError


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"recpilot {name}", description=description, allow_abbrev=False)


def add_format_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", metavar="NAME", help=f"the log's layout: {', '.join(FORMATS)}")


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    add_format_flag(parser)
    parser.add_argument(
        "--items", type=Path, metavar="CATALOGUE", help="a CSV file with `item` and `title` columns"
    )
    parser.add_argument(
        "--keep_file_order",
        action="append_const",
        dest="bindings",
        const="DataConfig.keep_file_order = True",
        help="order events that share a time stamp as the file does",
    )


@contextlib.contextmanager
def errors_as_messages() -> Iterator[None]:
    # Orbax and grain warn about their own internals through absl.
    logging.getLogger("absl").setLevel(logging.ERROR)
    try:
        yield
    except (RecPilotError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
