"""The flags that name a file of reviews, and set the research agent's planner and budget."""

import argparse

from recpilot_jax.cli.data_flags import MAPPING
from recpilot_jax.errors import require
from recpilot_jax.research.budget import Budget
from recpilot_jax.research.planners import PLANNERS
from recpilot_jax.research.reviews import Reviews


def add_research_flags(parser: argparse.ArgumentParser, planner: str, steps: int) -> None:
    add = parser.add_argument_group("reading the reviews").add_argument
    add("--reviews", metavar="FILE", help="columns: item, text; optionally user, rating, summary")
    add("--review_columns", **MAPPING, metavar="FIELD=COLUMN,...", help="if yours have other names")
    add("--review_encoding", default="utf-8", metavar="NAME", help="default: utf-8")
    about = "The limits are for one question. --context is the LLM's context window, in tokens."
    add = parser.add_argument_group("the research agent", about).add_argument
    add("--planner", choices=PLANNERS, default=planner, help=f"search strategy; default: {planner}")
    add("--max_steps", type=int, default=steps, metavar="N", help=f"tool calls; default: {steps}")
    add("--max_tokens", type=int, default=100_000, metavar="N", help="in and out; default: 100000")
    add("--max_seconds", type=float, default=600, metavar="N", help="default: 600")
    add("--context", type=int, default=4096, metavar="N", help="default: 4096")


def reviews_of(flags: argparse.Namespace) -> Reviews | None:
    """Returns the reviews that the flags name, if any. An Amazon log has its own reviews."""
    log = getattr(flags, "data", None) if flags.format in ("amazon", "amazon2023") else None
    if data := flags.reviews or log:
        return Reviews(data, flags.review_columns or {}, flags.review_encoding)
    require(not flags.review_columns, "--review_columns needs --reviews.")
    return None


def budget_of(flags: argparse.Namespace) -> Budget:
    return Budget(flags.max_steps, flags.max_tokens, flags.max_seconds, flags.context)
