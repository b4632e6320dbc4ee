"""The flags of `infer`, and the checks that its output replaces only an earlier output."""

import argparse
import re
from collections.abc import Sequence

from recpilot_jax.cli.answer_flags import add_answer_flags
from recpilot_jax.cli.command import Flags, make_parser
from recpilot_jax.cli.data_flags import add_log_flags
from recpilot_jax.data.reading.file_lists import files_of
from recpilot_jax.errors import require
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.list_files import require_table_name
from recpilot_jax.model.output_files import may_be_replaced
from recpilot_jax.storage.paths import resolved

_OF_A_LOG = "data", "part", "in_session", "now"
_OF_ITEMS = "k", "allow", "deny", "where", "cap", "items"
TABLES = {
    "score": _OF_A_LOG,
    "similar": _OF_ITEMS,
    "bought_with": _OF_ITEMS,
    "user_vectors": _OF_A_LOG,
    "item_vectors": (),
    "semantic_ids": (),
}
"""Maps each `infer` flag that selects another output, such as --similar, to the flags it allows."""


def _part(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"expected one of 1/N to N/N, such as 2/8, not {text!r}")
    return int(found[1]), int(found[2])


def parse(argv: Sequence[str] | None, description: str | None = None) -> argparse.Namespace:
    """Parses `infer`'s flags. The result's `table` names any special output, such as `similar`."""
    parser = make_parser("infer", description)
    add = Flags(parser)
    add.path("--model", "MODEL", "an export folder")
    add("--data", "LOG", "the events of the users to predict for")
    add.path("--out", "FILE", "FILE.jsonl or FILE.parquet, or for a table also FILE.csv")
    add("--part", "I/N", "predict for only the Ith of N user shards", type=_part)
    add("--now", "TIME", "when the lists will be shown, if known")
    add = Flags(parser.add_argument_group("other tables").add_mutually_exclusive_group())
    add("--score", "LIST", "rank these items for each user")
    add("--similar", "LIST", "list items similar to each of these")
    add("--bought_with", "LIST", "list items bought with each one")
    add.switch("--user_vectors", "write each user's vector")
    add.switch("--item_vectors", "write each item's vector")
    add.switch("--semantic_ids", "write items' semantic ids")
    add_answer_flags(parser)
    add_log_flags(parser)
    flags = parser.parse_args(argv)
    flags.table = table = next((name for name in TABLES if getattr(flags, name)), None)
    if table:
        for name in {*Filters._fields, *_OF_A_LOG, "items", "report_url"} - {*TABLES[table]}:
            require(not getattr(flags, name), f"--{name} does not go with --{table}.")
    require(bool(flags.data) or "data" not in TABLES.get(table or "", _OF_A_LOG), "Give --data.")
    _require_safe_out(flags)
    if table or flags.lists_only:
        require_table_name(flags.out)
    return flags


def _require_safe_out(flags: argparse.Namespace) -> None:
    out = resolved(flags.out)
    require(out.is_file() or not out.exists(), f"--out {flags.out} is not a plain file.")
    lists = *(flags.allow or ()), *(flags.deny or ()), flags.score, flags.similar, flags.bought_with
    inputs = [("log", flags.data), ("catalogue", flags.items), *(("list", x) for x in lists)]
    for kind, name in inputs:
        files = [resolved(path) for path in files_of(name)]
        require(out not in files, f"--out would overwrite the {kind} {name}.")
    require(out.parent != resolved(flags.model), f"--out is inside the model {flags.model}.")
    require(
        not out.exists() or may_be_replaced(out),
        f"--out {flags.out} holds something that `infer` did not write. "
        "Name another file, or delete it.",
    )
