"""The flags that name a file of product reviews, and configure the agent that searches them."""

import argparse

from recpilot_jax.cli.command import Flags
from recpilot_jax.cli.data_flags import MAPPING
from recpilot_jax.errors import require
from recpilot_jax.research.budget import Budget
from recpilot_jax.research.planners import PLANNERS
from recpilot_jax.research.reviews import Reviews


def add_research_flags(parser: argparse.ArgumentParser, planner: str, steps: int) -> None:
    add = Flags(parser.add_argument_group("reading the reviews"))
    add("--reviews", "FILE", "columns: item, text; optionally user, rating, summary")
    add("--review_columns", "FIELD=COLUMN,...", "if yours have other names", **MAPPING)
    add("--review_encoding", "NAME", "the file's encoding", default="utf-8")
    add = Flags(parser.add_argument_group("the research agent", "The limits are for one question."))
    add("--planner", None, "search strategy", choices=PLANNERS, default=planner)
    add("--max_steps", "N", "tool calls", type=int, default=steps)
    add("--max_tokens", "N", "tokens in and out", type=int, default=100_000)
    add("--max_seconds", "N", "elapsed time", type=float, default=600)
    add("--context", "N", "the LLM's context window, in tokens", type=int, default=4096)


def reviews_of(flags: argparse.Namespace) -> Reviews | None:
    """Returns the reviews that the flags name, if any. An Amazon log has its own reviews."""
    log = getattr(flags, "data", None) if flags.format in ("amazon", "amazon2023") else None
    if data := flags.reviews or log:
        return Reviews(data, flags.review_columns or {}, flags.review_encoding)
    require(not flags.review_columns, "--review_columns needs --reviews.")
    return None


def budget_of(flags: argparse.Namespace) -> Budget:
    return Budget(flags.max_steps, flags.max_tokens, flags.max_seconds, flags.context)
