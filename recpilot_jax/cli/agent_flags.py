"""The flags that name the catalogue, and say how reports compare items by its columns."""

import argparse
import sys
from pathlib import Path

from recpilot_jax.catalogue.items import Catalogue, read_attributes
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.catalogue.roles import WAYS
from recpilot_jax.cli.command import Flags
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
    add = Flags(parser.add_argument_group("comparing items"))
    add("--format", "NAME", f"a built-in layout: {', '.join(FORMATS)}", default="default")
    add.switch("--no_quotes", 'take " as plain text')
    add_bad_rows_flag(add)
    add_ways_flag(add.group)


def add_ways_flag(group: argparse._ActionsContainer) -> None:
    add = Flags(group)
    about = f"sets how a column is used, in place of the guess from its name: {', '.join(WAYS)}"
    add("--attributes", "COLUMN=WAY,...", about, **MAPPING)
    about = "the only columns to use, besides the id and the title"
    add("--only_attributes", "COLUMN,...", about, type=_filled_names, action="extend")


def _filled_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_language_flags(parser: argparse.ArgumentParser) -> None:
    add = Flags(parser.add_argument_group("the language"))
    add("--language", "CODE", "en or es, with any region, as in es-MX; default: en")
    add("--currency", "CODE", "the currency of prices that have none, as in EUR")


def catalogue_of(flags: argparse.Namespace, ranks_items: bool = True) -> Catalogue:
    """Reads the catalogue that the flags name, and prints the columns hidden from shoppers."""
    columns = flags.attributes, flags.only_attributes, ranks_items
    catalogue = read_attributes(flags.items, layout_of(flags), read_options_of(flags), *columns)
    if names := printable(", ".join(catalogue.unknown_columns)):
        why = "Not known to be for shoppers, and so left out unless --attributes names them"
        print(f"{why}: {names}.", file=sys.stderr)
    return catalogue


def existing_memory(path: Path) -> Memory:
    """Opens the SQLite file of shoppers' remembered preferences, which must already exist."""
    require(path.is_file(), f"There is no memory {path}. `report --out DIR` makes DIR.{MEMORY}.")
    return Memory(path)
