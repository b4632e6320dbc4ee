"""The flags that name the catalogue and say how its columns are compared."""

import argparse
import sys
from pathlib import Path
from typing import Any

from recpilot_jax.catalogue.items import Catalogue, read_attributes
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.catalogue.roles import WAYS
from recpilot_jax.cli.data_flags import (
    MAPPING,
    add_bad_rows_flag,
    add_catalogue_flags,
    layout_of,
    read_options_of,
)
from recpilot_jax.data.reading.formats import FORMATS
from recpilot_jax.errors import require
from recpilot_jax.reports.memory import Memory
from recpilot_jax.reports.page_files import MEMORY


def add_attribute_flags(parser: argparse.ArgumentParser) -> None:
    add_catalogue_flags(parser, required=True)
    group = parser.add_argument_group("comparing items")
    add = group.add_argument
    add("--format", default="default", metavar="NAME", help=f"file layout: {', '.join(FORMATS)}")
    add("--no_quotes", action="store_true", help='take " as plain text')
    add_bad_rows_flag(group)
    add_ways_flag(group)


def add_ways_flag(group: Any) -> None:
    about = f"sets how a column is used, in place of the guess from its name: {', '.join(WAYS)}"
    group.add_argument("--attributes", **MAPPING, metavar="COLUMN=WAY,...", help=about)
    group.add_argument(
        "--only_attributes",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        action="extend",
        metavar="COLUMN,...",
        help="the only columns to use, besides the id and the title",
    )


def add_language_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the language").add_argument
    add("--language", metavar="CODE", help="en or es, with any region, as in es-MX; default: en")
    add("--currency", metavar="CODE", help="the currency of prices that have none, as in EUR")


def catalogue_of(flags: argparse.Namespace, ranks_items: bool = True) -> Catalogue:
    """Reads the catalogue that the flags name, and prints the columns that it skips by default."""
    columns = flags.attributes, flags.only_attributes, ranks_items
    catalogue = read_attributes(flags.items, layout_of(flags), read_options_of(flags), *columns)
    if names := printable(", ".join(catalogue.unknown_columns)):
        why = "Not known to be for shoppers, and so left out unless --attributes names them"
        print(f"{why}: {names}.", file=sys.stderr)
    return catalogue


def existing_memory(path: Path) -> Memory:
    """Opens the report agent's memory, and refuses to create a new one."""
    require(path.is_file(), f"There is no memory {path}. `report --out DIR` makes DIR.{MEMORY}.")
    return Memory(path)
