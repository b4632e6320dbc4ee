"""The gin flags, which are named as T5X names them."""

import argparse
import re
import sys
from collections.abc import Sequence

from recpilot_jax.cli.command import Flags
from recpilot_jax.run.setup.gin_config import GinSettings


def parse_with_gin_flags(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None
) -> argparse.Namespace:
    add = Flags(parser.add_argument_group("gin", "--gin.NAME=VALUE is short for --gin_bindings."))
    add("--gin_file", "FILE", "a file of settings; can repeat, and the later wins", action="append")
    about = "one setting; can repeat, and applies after all files"
    add("--gin_bindings", "NAME=VALUE", about, action="append", dest="bindings")
    add("--gin_search_paths", "DIR,DIR", "more folders to find gin files in", default="")
    given = sys.argv[1:] if argv is None else argv
    return parser.parse_args([re.sub(r"^--gin\.", "--gin_bindings=", flag) for flag in given])


def gin_settings(flags: argparse.Namespace, default_file: str) -> GinSettings:
    """Reads the gin files and bindings that the flags name."""
    search_paths = [path for path in flags.gin_search_paths.split(",") if path]
    return GinSettings(flags.gin_file or [default_file], flags.bindings or (), search_paths)
