"""The flags that say how to read a log and a catalogue."""

import argparse
from typing import Any

from recpilot_jax.cli.command import Flags
from recpilot_jax.data.reading.database import MEMORY_LIMIT
from recpilot_jax.data.reading.formats import FORMATS, LEFT_OUT, LogFormat
from recpilot_jax.data.reading.options import ReadKeywords, ReadOptions


def _pairs(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",")]
    if not all(name.strip() and sign for name, sign, _ in pairs):
        raise argparse.ArgumentTypeError(f"expected A=B,C=D and got {text!r}")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


class _Merge(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | values)


MAPPING: dict[str, Any] = {"type": _pairs, "action": _Merge}


def add_bad_rows_flag(add: Flags) -> None:
    add.switch("--skip_bad_rows", "leave out malformed rows, and count them")


def add_log_flags(parser: argparse.ArgumentParser) -> None:
    add = Flags(parser.add_argument_group("reading the log", "These flags override the --format."))
    add("--format", "NAME", f"a built-in layout: {', '.join(FORMATS)}")
    fields = "the columns of user, item, action, time, date, session and split"
    add("--columns", "FIELD=COLUMN,...", f"{fields}; action= makes every row a purchase", **MAPPING)
    actions = "what the log's actions mean, as in view=click,buy=purchase,remove=skip"
    add("--action_names", "THEIRS=OURS,...", actions, **MAPPING)
    add("--time_format", "PATTERN", "how times are written: a strptime pattern, epoch or excel")
    add("--time_zone", "ZONE", "the zone in which days begin, and of times with no UTC offset")
    add("--sessions", "RULE", "what a session is: day, event, column, or an idle gap such as 30m")
    add("--header", "NAME,...", "the columns of a log with no header", type=lambda x: x.split(","))
    add("--features", "COLUMN,...", "more columns for the model, such as device", type=_names)
    add("--nested", "COLUMN", "a column that holds a list of events")
    add("--encoding", "NAME", "the log's encoding, if it is not UTF-8")
    add.switch("--no_quotes", 'treat " as plain text, in the log and in the catalogue')
    add("--delimiter", "TEXT", "the log's delimiter, if it is none of , ; | :: or a tab")
    missing = "texts that mean no value, such as NULL; rows with no user or item are left out"
    add("--missing_values", "TEXT,...", missing, type=_names, action="extend")
    keep = "read only the rows that meet a condition, such as 'quantity>0 and time<2025-06-01'"
    add("--keep", "CONDITION", keep, action="append")
    add.switch("--merge_ids", "treat 7, 007 and 7.0, or A and a, as one id")
    add.switch("--drop_repeated_rows", "keep only the first of identical rows")
    add("--max_user_events", "N", "drop users with more events, instead of guessing bots", type=int)
    kinds = f"keep rows that are dropped by default: {', '.join(LEFT_OUT)}"
    add("--include_rows", "KIND,...", kinds, type=_names, action="extend")
    add_bad_rows_flag(add)
    add("--memory_limit", "SIZE", "memory for reading the log", default=MEMORY_LIMIT)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep_file_order",
        action="append_const",
        dest="bindings",
        const="DataConfig.keep_file_order = True",
        help="order events that share a time stamp as the file does",
    )
    add_log_flags(parser)
    add_catalogue_flags(parser, bars=True)


def add_text_model_flag(add: Flags) -> None:
    about = "a sentence encoder that makes item vectors from the titles: a Hugging Face name"
    add(
        "--text_model",
        "NAME",
        f"{about}, such as sentence-transformers/all-MiniLM-L6-v2, or a folder",
    )


def add_catalogue_flags(
    parser: argparse.ArgumentParser, *, required: bool = False, bars: bool = False
) -> None:
    """Adds the flags for reading a catalogue. `bars` adds --unlisted_items, for recommending."""
    add = Flags(parser.add_argument_group("reading the catalogue"))
    add("--items", "CATALOGUE", "a table with the columns item and title", required=required)
    add(
        "--item_columns",
        "FIELD=COLUMN,...",
        "the catalogue's columns of item, title and embedding",
        **MAPPING,
    )
    add("--item_header", "NAME,...", "column names for a catalogue with no header", type=_names)
    add("--item_encoding", "NAME", "the catalogue's encoding, if it is not UTF-8")
    if bars:
        about = (
            "whether items that the catalogue lacks may be recommended; default: bar them, but "
            "stop with an error if they have a large share of the recent sales"
        )
        add("--unlisted_items", None, about, choices=("bar", "keep"))


def format_options(flags: argparse.Namespace) -> dict[str, Any]:
    """Returns the options for reading a log or a catalogue that were given as flags."""
    return dict(read_options_of(flags).overrides)


def read_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    """Returns the flags for reading a log or catalogue, as keyword arguments of the Python API."""
    names = {"format", *ReadKeywords.__annotations__}
    return {name: value for name, value in vars(flags).items() if name in names and value}


def read_options_of(flags: argparse.Namespace) -> ReadOptions:
    return ReadOptions.from_keywords(read_keywords(flags))


def layout_of(flags: argparse.Namespace) -> LogFormat:
    return read_options_of(flags).layout()
