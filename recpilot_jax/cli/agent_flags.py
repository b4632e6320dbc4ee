"""The flags that name the catalogue and say how its columns are compared."""

import argparse
from pathlib import Path
from typing import Any

from recpilot_jax.catalogue.attributes import WAYS
from recpilot_jax.catalogue.items import Catalogue, read_attributes
from recpilot_jax.cli.data_flags import MAPPING, add_catalogue_flags, layout_of
from recpilot_jax.data.reading.formats import FORMATS
from recpilot_jax.errors import require
from recpilot_jax.reports.memory import Memory


def add_attribute_flags(parser: argparse.ArgumentParser) -> None:
    add_catalogue_flags(parser, required=True)
    group = parser.add_argument_group("comparing items")
    add = group.add_argument
    add("--format", default="default", metavar="NAME", help=", ".join(FORMATS))
    add("--no_quotes", action="store_true", help='take " as plain text')
    add("--skip_bad_rows", action="store_true", help="leave out the catalogue's broken rows")
    add_ways_flag(group)


def add_ways_flag(group: Any) -> None:
    group.add_argument(
        "--attributes",
        **MAPPING,
        metavar="COLUMN=WAY,...",
        help=f"overrules what a column is taken for: {', '.join(WAYS)}",
    )


def catalogue_of(flags: argparse.Namespace) -> Catalogue:
    """Reads the catalogue that the flags name."""
    return read_attributes(flags.items, layout_of(flags), flags.skip_bad_rows, flags.attributes)


def existing_memory(path: Path) -> Memory:
    """Opens the report agent's memory, and refuses to create a new one."""
    require(path.is_file(), f"There is no memory {path}. `report` makes one.")
    return Memory(path)
