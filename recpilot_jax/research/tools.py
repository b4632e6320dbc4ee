"""The research agent's tools. Each takes text and returns result rows, or raises an error."""

import asyncio
import dataclasses
import functools
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from recpilot_jax.catalogue.plain_text import isolated
from recpilot_jax.research.sandbox import SqlLimits, cells_of, run_query
from recpilot_jax.research.shop import ShopDatabase, Tables
from recpilot_jax.research.tree import Row

if TYPE_CHECKING:
    from recpilot_jax.model.recommender import Recommender

LOOKUP = "lookup"
RECOMMENDED, SUMMARISED_ROWS = 10, 200


class Search(Protocol):
    """The back end of the research agent's search tool. `about` tells the LLM what it searches."""

    about: str

    async def find(self, words: str) -> list[Row]: ...


class ToolResult(NamedTuple):
    """The result of one of the research agent's tool calls, as rows of a table."""

    rows: list[Row]
    query: str = ""
    """The SQL that was generated and run, if the tool was `lookup`, and otherwise ""."""
    finding: Callable[[int], tuple[str, int]] = lambda count: ("", 0)
    """Given how many result rows are kept, returns a sentence on them and how many it covers."""
    note: str = ""


class Tool(NamedTuple):
    """One of the research agent's tools. `about` is its description in the LLM's prompt."""

    about: str
    find: Callable[[str], Awaitable[ToolResult]]
    most_rows: int
    fix: Callable[[str], str] = lambda input: "Give it other words, or use another tool."
    """Given a tool input that failed, returns advice for the LLM on what to do instead."""
    is_summarised: bool = False
    """Whether the LLM sees a summary of this tool's result and the rows cited, not every row."""


def table_tools(tables: Tables, limits: SqlLimits, search: Search) -> dict[str, Tool]:
    """Returns the research agent's tools `sql`, `search` and `summarise`, by name."""
    many = dataclasses.replace(limits, rows=max(limits.rows, SUMMARISED_ROWS))

    async def sql(query: str, limits: SqlLimits = limits) -> ToolResult:
        return ToolResult(await run_query(query, tables, limits))

    async def find(words: str) -> ToolResult:
        return ToolResult(await search.find(words))

    def fix(query: str) -> str:
        named = [name for name in tables.columns if re.search(rf"(?i)\b{name}\b", query)]
        columns = (f"{name} has only {', '.join(tables.columns[name])}." for name in named)
        known = " ".join(columns) or f"The tables are {', '.join(tables.columns)}."
        return f"{known} Change the query, or use lookup, which needs no SQL."

    summarise = functools.partial(sql, limits=many)
    summarises = "runs a SELECT that finds too much text to read, and sums it up"
    return {
        "sql": Tool("runs one DuckDB SELECT, for what lookup cannot do", sql, limits.rows, fix),
        "search": Tool(f"looks for words in {search.about}", find, limits.rows),
        "summarise": Tool(summarises, summarise, many.rows, fix, is_summarised=True),
    }


def policy_tool(
    policy: "Recommender", shop: ShopDatabase, user: str | None, among: Sequence[str]
) -> Tool:
    """Returns the tool that lists the trained model's recommendations, with scores and reasons."""
    history = [] if user is None else shop.history(user)

    async def find(_: str) -> ToolResult:
        record = await asyncio.to_thread(
            policy.recommend, history, k=RECOMMENDED, allow=among or None, reasons=True
        )
        rows = [
            cells_of(
                ("item", "title", "score", "reason"),
                (item.id, item.title, round(candidate["score"], 2), candidate.get("reason")),
            )
            for candidate in record["candidates"]
            for item in shop.catalogue.items([candidate["item"]])
        ]

        def finding(count: int) -> tuple[str, int]:
            if not count:
                return "", 0
            reason = f" ({rows[0]['reason']})" if "reason" in rows[0] else ""
            return f"The recommender puts {isolated(rows[0].get('title', ''))} first{reason}.", 1

        return ToolResult(rows, finding=finding)

    about = (
        "lists what the shopper is likeliest to buy next, each with a reason and a score, "
        "which is a log probability; no input"
    )
    return Tool(about, find, RECOMMENDED)
