"""The flags that `infer` and `serve` share: recommendation filters, and the report service URL."""

import argparse
import dataclasses
import os
import sys
from typing import TYPE_CHECKING, Any

from recpilot_jax.cli.command import Flags
from recpilot_jax.cli.data_flags import (
    MAPPING,
    add_catalogue_flags,
    format_options,
    layout_of,
    read_options_of,
)
from recpilot_jax.data.reading.id_lists import IdList, read_ids
from recpilot_jax.errors import require
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.model.api_types import Time
from recpilot_jax.model.filters import Filters, ResolvedFilters
from recpilot_jax.model.predictor import Predictor

if TYPE_CHECKING:
    from recpilot_jax.serving.report_client import ReportClient

REPORT_TOKEN = "RECPILOT_REPORT_TOKEN"
_ALSO_OF_A_CATALOGUE = "no_quotes", "missing_values", "merge_ids"


def add_answer_flags(parser: argparse.ArgumentParser) -> None:
    about = (
        "A LIST is a file with an item id on each line, or a table with an item column. If the "
        "table also has a user column, each user has their own list. A COLUMN, or a column in a "
        "CONDITION, is a column of --items."
    )
    add = Flags(parser.add_argument_group("recommendations", about))
    add.switch("--lists_only", "rank items, and sample no sessions: much faster")
    add("--k", "K", "the list's length, up to 1,000; default: 10", type=int)
    add("--allow", "LIST", "list only these items", action="append")
    add("--deny", "LIST", "never list these items", action="append")
    add.switch("--deny_bought", "omit what the user has bought")
    add.switch("--deny_seen", "omit the history's items")
    add.switch("--only_seen", "list only the history's items")
    add("--where", "CONDITION", "list only items that meet it, as in 'price<=500'", action="append")
    add("--cap", "COLUMN=N,...", "list at most N items that share the column's value", **MAPPING)
    add("--boost", "COLUMN=W,...", "add W times the column's log to each item's score", **MAPPING)
    add.switch("--reasons", "say why each item is listed")
    add.switch("--in_session", "predict the rest of the history's last session, not the next one")
    add("--list_encoding", "NAME", "the encoding of LIST files", default="utf-8")
    add("--report_url", "URL", f"a report service to send records to; {REPORT_TOKEN} has its token")
    add_catalogue_flags(parser, bars=True)


def read_catalogue_of(flags: argparse.Namespace, predictor: Predictor) -> None:
    """Loads any --items catalogue into the model, and warns of items that only one of them has."""
    options = format_options(flags)
    own = {name: options[name] for name in options if name.startswith(("item_", "unlisted_"))}
    if flags.items is None:
        require(not own, f"--{next(iter(own), '')} needs --items.")
        return
    own |= {name: options[name] for name in _ALSO_OF_A_CATALOGUE if name in options}
    reading = dataclasses.replace(read_options_of(flags), overrides=own)
    for sentence in predictor.read_catalogue(flags.items, reading):
        print(sentence, file=sys.stderr)


def ids_of(flags: argparse.Namespace, files: list[str], predictor: Predictor) -> IdList:
    return read_ids(files, predictor.card.format, flags.list_encoding, layout_of(flags).user)


def filters_of(
    flags: argparse.Namespace, predictor: Predictor, now: Time | None = None
) -> ResolvedFilters:
    """Builds recommendation filters from flags such as --deny, and warns of unknown ids."""
    given: dict[str, Any] = {name: vars(flags).get(name) for name in Filters._fields} | {"now": now}
    given |= {x: ids_of(flags, given[x], predictor) for x in ("allow", "deny") if given[x]}
    if flags.cap:
        given["cap"] = {name: int(x) if x.isdecimal() else x for name, x in flags.cap.items()}
    if flags.boost:
        given["boost"] = {name: _as_number(x) for name, x in flags.boost.items()}
    return warned(predictor.resolver.resolve(Filters._make(given.values())))


def _as_number(text: str) -> float | str:
    """Parses a number. Other text is left for `FilterResolver` to refuse with a clear message."""
    try:
        return float(text)
    except ValueError:
        return text


def warned(filters: ResolvedFilters) -> ResolvedFilters:
    if filters.unknown:
        print(filters.unknown_warning, file=sys.stderr)
    return filters


def report_client_of(flags: argparse.Namespace) -> "ReportClient | None":
    if flags.report_url is None:
        return None
    require(not flags.lists_only, "A report needs sessions, so --report_url excludes --lists_only.")
    module = import_extra("recpilot_jax.serving.report_client", "serve")
    return module.ReportClient(flags.report_url, os.environ.get(REPORT_TOKEN, "").strip())
