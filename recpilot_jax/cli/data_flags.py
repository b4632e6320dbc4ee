"""The flags that say how to read a log and a catalogue."""

import argparse
from typing import TYPE_CHECKING, Any

from recpilot_jax.data.reading.database import MEMORY_LIMIT
from recpilot_jax.data.reading.formats import FORMATS, LEFT_OUT, LogFormat
from recpilot_jax.data.reading.options import ReadOptions

if TYPE_CHECKING:
    from recpilot_jax.data.inputs import DataInput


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
_LOG_OPTIONS: dict[str, dict[str, Any]] = {
    "columns": MAPPING
    | {
        "metavar": "FIELD=COLUMN,...",
        "help": "for user, item, action, time, date, session and split; action= makes every row a "
        "purchase",
    },
    "action_names": MAPPING
    | {"metavar": "THEIRS=OURS,...", "help": "as in view=click,buy=purchase,remove=skip"},
    "time_format": {"metavar": "PATTERN", "help": "a strptime pattern, epoch or excel"},
    "time_zone": {"metavar": "ZONE", "help": "of all days, and of times that name no offset"},
    "sessions": {"metavar": "RULE", "help": "day, event, column, or an idle gap such as 30m"},
    "header": {
        "type": lambda text: text.split(","),
        "metavar": "NAME,...",
        "help": "the columns of a file that has no header",
    },
    "features": {
        "type": _names,
        "metavar": "COLUMN,...",
        "help": "further columns for the model to read, such as quantity, device or country",
    },
    "nested": {"metavar": "COLUMN", "help": "a column that holds a list of events"},
    "encoding": {"metavar": "NAME", "help": "of a text file that is not UTF-8"},
    "no_quotes": {"action": "store_true", "help": 'take " as plain text, in the catalogue too'},
    "delimiter": {"metavar": "TEXT", "help": "of a log that does not use , ; | :: or tabs"},
    "missing_values": {
        "type": _names,
        "action": "extend",
        "metavar": "TEXT,...",
        "help": "texts that mean no value, such as NULL. Rows with no user or item are left out",
    },
    "keep": {
        "action": "append",
        "metavar": "CONDITION",
        "help": "only the rows that meet it, as in 'quantity>0 and time<2025-06-01'",
    },
    "merge_ids": {"action": "store_true", "help": "take 7, 007 and 7.0, or A and a, as one id"},
    "drop_repeated_rows": {"action": "store_true", "help": "keep one of the rows that are alike"},
    "max_user_events": {
        "type": int,
        "metavar": "N",
        "help": "leave out users with more events than this, in place of those taken for bots",
    },
    "include_rows": {
        "type": _names,
        "action": "extend",
        "metavar": "KIND,...",
        "help": f"read rows that are otherwise left out: {', '.join(LEFT_OUT)}",
    },
}
_CATALOGUE_OPTIONS: dict[str, dict[str, Any]] = {
    "item_columns": MAPPING | {"metavar": "FIELD=COLUMN,...", "help": "for item and title"},
    "item_header": {"type": _names, "metavar": "NAME,...", "help": "of one that has no header"},
    "item_encoding": {"metavar": "NAME", "help": "of a catalogue that is not UTF-8"},
}


def add_bad_rows_flag(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--skip_bad_rows", action="store_true", help="leave out malformed rows, and count them"
    )


def add_log_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the log", "The others adjust the --format.")
    group.add_argument("--format", metavar="NAME", help=", ".join(FORMATS))
    for name, settings in _LOG_OPTIONS.items():
        group.add_argument(f"--{name}", **settings)
    add_bad_rows_flag(group)
    group.add_argument("--memory_limit", default=MEMORY_LIMIT, metavar="SIZE", help="default: 3GB")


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


def add_catalogue_flags(
    parser: argparse.ArgumentParser, *, required: bool = False, bars: bool = False
) -> None:
    """Adds the flags that name a catalogue. A command that `bars` what it lacks gets one more."""
    group = parser.add_argument_group("reading the catalogue")
    group.add_argument(
        "--items", required=required, metavar="CATALOGUE", help="with the columns item and title"
    )
    for name, settings in _CATALOGUE_OPTIONS.items():
        group.add_argument(f"--{name}", **settings)
    if bars:
        group.add_argument(
            "--unlisted_items",
            choices=("bar", "keep"),
            help="whether lists may name items that the catalogue lacks; default: bar them, but "
            "stop if they have much of the recent sales",
        )


def format_options(flags: argparse.Namespace) -> dict[str, Any]:
    """Returns the options for reading a log or a catalogue that were given as flags."""
    names = _LOG_OPTIONS.keys() | _CATALOGUE_OPTIONS.keys() | {"unlisted_items"}
    return {name: value for name, value in vars(flags).items() if name in names and value}


def read_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    """Returns all of a command's flags for reading, as the keywords of a public call."""
    names = "format", "skip_bad_rows", "memory_limit"
    return format_options(flags) | {name: getattr(flags, name) for name in names if name in flags}


def read_options_of(flags: argparse.Namespace) -> ReadOptions:
    return ReadOptions.from_keywords(read_keywords(flags))


def layout_of(flags: argparse.Namespace) -> LogFormat:
    return read_options_of(flags).layout()


def input_of(flags: argparse.Namespace) -> "DataInput":
    from recpilot_jax.data.inputs import DataInput  # It imports JAX, which `report` must not.

    return DataInput(flags.data, flags.items or None, read_options_of(flags))
