"""The gin flags, which are named as T5X names them."""

import argparse
import re
import sys
from collections.abc import Sequence

from recpilot_jax.run.config import KeptNetwork, RunConfig
from recpilot_jax.run.gin_config import load_config


def parse_with_gin_flags(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None
) -> argparse.Namespace:
    group = parser.add_argument_group("gin", "--gin.NAME=VALUE is short for --gin_bindings.")
    group.add_argument(
        "--gin_file", action="append", metavar="FILE", help="can repeat, and the later wins"
    )
    group.add_argument(
        "--gin_bindings",
        action="append",
        dest="bindings",
        metavar="NAME=VALUE",
        help="can repeat, and applies after all files",
    )
    group.add_argument("--gin_search_paths", default="", metavar="DIR,DIR")
    given = sys.argv[1:] if argv is None else argv
    return parser.parse_args([re.sub(r"^--gin\.", "--gin_bindings=", flag) for flag in given])


def configure(
    flags: argparse.Namespace, default_file: str, kept: KeptNetwork | None = None
) -> tuple[RunConfig, str]:
    """Returns the config that the flags describe, and the same as a gin file that stands alone."""
    search_paths = [path for path in flags.gin_search_paths.split(",") if path]
    return load_config(flags.gin_file or [default_file], flags.bindings or (), search_paths, kept)
