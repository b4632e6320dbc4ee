"""What the agent can do. Each tool takes text and finds rows, or raises `RecPilotError`."""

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
    about: str
    find: Callable[[str], Awaitable[list[Cells]]]
    most_rows: int
    is_summarised: bool = False
    """The model is shown a summary of the rows, and those that the summary rests on."""


def table_tools(tables: Tables, limits: SqlLimits, search: Search) -> dict[str, Tool]:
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
    history = [] if user is None else shop.history(user)

    async def find(_: str) -> list[Cells]:
        record = await asyncio.to_thread(
            policy.recommend, history, k=RECOMMENDED, allow=among or None
        )
        items = shop.catalogue.items(candidate["item"] for candidate in record["candidates"])
        return [cells_of(("item", "title"), (item.id, item.title)) for item in items]

    return Tool("lists what the shopper is likeliest to buy next; no input", find, RECOMMENDED)
