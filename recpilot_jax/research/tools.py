"""The research agent's tools. Each takes text and returns rows, or raises `RecPilotError`."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from recpilot_jax.research.sandbox import SqlLimits, cells_of, run_query
from recpilot_jax.research.search import Search
from recpilot_jax.research.shop import Shop, Tables
from recpilot_jax.research.tree import Cells

if TYPE_CHECKING:
    from recpilot_jax.model.recommender import Recommender

RECOMMENDED, SUMMARISED_ROWS = 10, 200


class Tool(NamedTuple):
    """A tool, with the description `about` that the model reads in its prompt."""

    about: str
    find: Callable[[str], Awaitable[list[Cells]]]
    most_rows: int
    is_summarised: bool = False
    """Whether the model sees a summary and the rows that it cites, in place of all the rows."""


def table_tools(tables: Tables, limits: SqlLimits, search: Search) -> dict[str, Tool]:
    """Returns the tools `sql`, `search` and `summarise`."""
    many = dataclasses.replace(limits, rows=max(limits.rows, SUMMARISED_ROWS))
    return {
        "sql": Tool(
            "runs one DuckDB SELECT", lambda query: run_query(query, tables, limits), limits.rows
        ),
        "search": Tool(f"looks for words in {search.about}", search.find, limits.rows),
        "summarise": Tool(
            "runs a SELECT that finds too much text to read, and sums it up",
            lambda query: run_query(query, tables, many),
            many.rows,
            is_summarised=True,
        ),
    }


def policy_tool(policy: "Recommender", shop: Shop, user: str | None, among: Sequence[str]) -> Tool:
    """Returns the tool that lists the policy's recommendations for the user."""
    history = [] if user is None else shop.history(user)

    async def find(_: str) -> list[Cells]:
        record = await asyncio.to_thread(
            policy.recommend, history, k=RECOMMENDED, allow=among or None
        )
        items = shop.catalogue.items(candidate["item"] for candidate in record["candidates"])
        return [cells_of(("item", "title"), (item.id, item.title)) for item in items]

    return Tool("lists what the shopper is likeliest to buy next; no input", find, RECOMMENDED)
