"""The flags of `simulate`, and the checks that they go together."""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path

from recpilot_jax.cli.agent_flags import add_ways_flag
from recpilot_jax.cli.command import Flags, make_parser
from recpilot_jax.cli.data_flags import add_catalogue_flags, add_log_flags
from recpilot_jax.cli.llm_flags import add_embedding_flags, add_llm_flags
from recpilot_jax.data.reading.file_lists import files_of
from recpilot_jax.errors import require
from recpilot_jax.storage.paths import locate, resolved

FOR_VIEWERS = "fidelity", "causal", "instructions", "report"
"""The simulations that need ratings, instructions or an LLM, and so refuse `--shopper shop`."""
STUDIES = ("compare", "realism", "retention", "retrain", "bubble", *FOR_VIEWERS)
LLM_USERS = 10
"""The default number of simulated shoppers when an LLM plays them."""


def parse(argv: Sequence[str] | None, description: str | None = None) -> argparse.Namespace:
    parser = make_parser("simulate", description)
    add = Flags(parser)
    add("--study", None, "the experiment to run", choices=STUDIES, required=True)
    add("--data", "LOG", "the log that shoppers are fitted to", required=True)
    add.path("--out", "DIR", "the folder for the results")
    about = "fast: viewers who watch and rate; shop: customers who fill baskets and buy again"
    add("--shopper", None, about, choices=("fast", "shop"), default="fast")
    add("--split", None, "default: time for a shop and for retention", choices=("random", "time"))
    add("--price_column", "NAME", "prices, in the catalogue or the log", default="")
    add("--steps", "N", "GRPO steps in the retention study", type=int)
    add("--users", "N", f"shoppers; default: all, or {LLM_USERS} by an LLM", type=int)
    add("--visits", "N", "visits or rounds; each study has its default", type=int)
    add("--pages", "N", "the most pages in a visit", type=int, default=5)
    add("--page_size", "N", "items on a page", type=int, default=4)
    add("--seed", "SEED", "seeds the split and the shoppers; default: 0", type=int, default=0)
    about = (
        "random, popular, item_knn, mf, multvae, lightgcn, policy, module:Class or a URL, and for "
        "a shop nothing or buy_again; may be repeated"
    )
    add("--recommender", "NAME", about, action="append", default=[])
    add("--model", "MODEL", "an export folder, for the recommender named policy", type=locate)
    add("--max_llm_calls", "N", "stop after so many calls", type=int, default=math.inf)
    about = "how LLM shoppers see items; picture sends image addresses to the LLM's server"
    add("--item_view", None, about, choices=("text", "picture", "semantic_id"), default="text")
    add_log_flags(parser)
    add_catalogue_flags(parser)
    add_ways_flag(parser.add_argument_group("the items' attributes"))
    add_llm_flags(parser)
    add_embedding_flags(parser)
    flags = parser.parse_args(argv)
    flags.format = flags.format or "default"
    if flags.study == "retention":
        flags.split = flags.split or "time"
    _require_compatible(flags)
    _require_safe_out(flags)
    return flags


def _require_compatible(flags: argparse.Namespace) -> None:
    study, is_shop = flags.study, flags.shopper == "shop"
    require(
        not (is_shop and study in FOR_VIEWERS),
        f"The {study} study is not for --shopper shop. --study realism checks those shoppers.",
    )
    require(is_shop or study != "realism", "The realism study needs --shopper shop.")
    require(not (is_shop and flags.llm_url), "--shopper shop takes no LLM.")
    require(not (is_shop and flags.sessions), "A visit to a shop is a day: leave out --sessions.")
    require(not (study == "retention" and flags.llm_url), "The retention study takes no LLM.")
    require(study == "retention" or flags.steps is None, "Only the retention study takes --steps.")
    require(flags.steps is None or flags.steps > 0, "--steps must be above 0.")
    require(flags.visits is None or 1 <= flags.visits <= 1000, "--visits must be from 1 to 1,000.")
    takes_none = study in ("fidelity", "report", "retention")
    require(not (takes_none and flags.recommender), f"The {study} study takes no --recommender.")
    require(flags.items or not flags.llm_url, "LLM shoppers need --items, for the items' text.")
    if flags.item_view != "text":
        require(flags.llm_url, f"--item_view {flags.item_view} needs an LLM: give --llm_url.")
        require(flags.study != "report", "The report study takes no --item_view.")
    require(flags.max_llm_calls >= 0, "--max_llm_calls must be at least 0.")


def _require_safe_out(flags: argparse.Namespace) -> None:
    """Refuses an `--out` folder where `simulate` would overwrite a file that it did not write."""
    require(isinstance(flags.out, Path), "--out must be on a local disk.")
    require(not flags.out.is_file(), f"--out {flags.out} is a file. Name a folder.")
    if flags.study == "retention" and (export := flags.out / "export").exists():
        is_start = flags.model and resolved(flags.model) == resolved(export)
        require(not is_start, f"The study would overwrite --model {export}. Name another --out.")
        is_ours = (flags.out / ".retention").exists()
        require(is_ours, f"{export} is not from a simulation. Name another --out.")
    for file in files_of(flags.data):
        is_inside = resolved(flags.out) in resolved(file).parents[:2] and file.suffix == ".parquet"
        require(not is_inside, f"--out could overwrite the log {file}. Name another folder.")
    names = ["index.html", "results.json", "history.parquet"]
    if flags.item_view == "semantic_id" and not (flags.out / "cache/replies").exists():
        names.append("semantic_ids.parquet")
    for name in names:
        is_ours = not (flags.out / name).exists() or _holds_a_study(flags.out)
        require(is_ours, f"{flags.out / name} is not from a simulation. Name another --out.")


def _holds_a_study(folder: Path) -> bool:
    try:
        return {"version", "study"} <= set(json.loads((folder / "results.json").read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return False
