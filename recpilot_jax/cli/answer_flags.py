"""The flags that `infer` and `serve` share: the filters on lists, and the report service."""

import argparse
import dataclasses
import os
import sys
from typing import TYPE_CHECKING, Any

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


def add_answer_flags(parser: argparse.ArgumentParser) -> None:
    about = (
        "A LIST is a file with an item id on each line, or a table with an item column. If the "
        "table also has a user column, each user has their own list."
    )
    group = parser.add_argument_group("recommendations", about)
    group.add_argument(
        "--lists_only", action="store_true", help="rank items, and sample no sessions: much faster"
    )
    group.add_argument("--k", type=int, help="the list's length, up to 1,000; default: 10")
    group.add_argument("--allow", action="append", metavar="LIST", help="list only these items")
    group.add_argument("--deny", action="append", metavar="LIST", help="never list these items")
    group.add_argument("--deny_bought", action="store_true", help="omit what the user has bought")
    group.add_argument("--deny_seen", action="store_true", help="omit the history's items")
    group.add_argument("--only_seen", action="store_true", help="list only the history's items")
    group.add_argument(
        "--where",
        action="append",
        metavar="CONDITION",
        help="list only items whose columns in --items meet it, as in 'price<=500'",
    )
    group.add_argument(
        "--cap",
        **MAPPING,
        metavar="COLUMN=N,...",
        help="list at most N items that share a value in that column of --items",
    )
    group.add_argument(
        "--boost",
        **MAPPING,
        metavar="COLUMN=W,...",
        help="add W times the log of that column of --items to each item's score",
    )
    group.add_argument("--reasons", action="store_true", help="say why each item is listed")
    group.add_argument(
        "--in_session",
        action="store_true",
        help="predict the rest of the history's last session, and not the next session",
    )
    group.add_argument(
        "--list_encoding", default="utf-8", metavar="NAME", help="the encoding of LIST files"
    )
    group.add_argument(
        "--report_url",
        metavar="URL",
        help=f"send records to this report service, with the token in {REPORT_TOKEN}",
    )
    add_catalogue_flags(parser, bars=True)


def read_catalogue_of(flags: argparse.Namespace, predictor: Predictor) -> None:
    """Reads any --items into the predictor, and warns of items that only one of them has."""
    options = format_options(flags)
    own = {name: options[name] for name in options if name.startswith(("item_", "unlisted_"))}
    if flags.items is None:
        require(not own, f"--{next(iter(own), '')} needs --items.")
        return
    shared = "no_quotes", "missing_values", "merge_ids"
    own |= {name: options[name] for name in shared if name in options}
    reading = dataclasses.replace(read_options_of(flags), overrides=own)
    for sentence in predictor.read_catalogue(flags.items, reading):
        print(sentence, file=sys.stderr)


def ids_of(flags: argparse.Namespace, files: list[str], predictor: Predictor) -> IdList:
    user = layout_of(flags).user if "columns" in flags else "user"  # `serve` reads no log.
    return read_ids(files, predictor.card.format, flags.list_encoding, user)


def filters_of(
    flags: argparse.Namespace, predictor: Predictor, now: Time | None = None
) -> ResolvedFilters:
    """Resolves the filters that the flags give, and warns of ids that the model does not know."""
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
