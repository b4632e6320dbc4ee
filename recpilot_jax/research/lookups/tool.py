"""The research agent's `lookup` tool: an LLM picks a table and options, and code writes the SQL."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from recpilot_jax.data.reading.database import literal
from recpilot_jax.errors import require
from recpilot_jax.llm.client import conversation
from recpilot_jax.research.budget import BudgetedLlm, size_of_call
from recpilot_jax.research.lookups import prompts
from recpilot_jax.research.lookups.columns import JoinedTable, TableColumn, sources_of
from recpilot_jax.research.lookups.cues import Cues
from recpilot_jax.research.lookups.findings import FindingWriter
from recpilot_jax.research.lookups.mentions import Mention, mentions_in
from recpilot_jax.research.lookups.query import MATCHES, TIES, LookUp, orders, shows
from recpilot_jax.research.sandbox import SqlLimits, run_query
from recpilot_jax.research.shop import ShopDatabase, Tables
from recpilot_jax.research.tools import LOOKUP, Tool, ToolResult

MOST_ROWS, FIRST_ROWS = 10, 3
"""A `lookup` query returns up to MOST_ROWS rows, or if sorted the FIRST_ROWS and any ties."""
TOKENS_A_TABLE, TOKENS_A_MENTION, TOKENS_AN_ENDING = 20, 60, 60


@dataclasses.dataclass(frozen=True)
class LookUps:
    """The research agent's `lookup` tool, which builds SQL from an LLM's choices and runs it."""

    shop: ShopDatabase
    tables: Tables
    limits: SqlLimits
    llm: BudgetedLlm
    question: str
    among: Sequence[str]

    @property
    def tool(self) -> Tool:
        about = (
            "filters, sorts, counts or averages a table, and cannot go wrong; its input is a "
            "whole question that names its items, values and figures, or none for the shopper's"
        )
        return Tool(about, self.find, min(MOST_ROWS, self.limits.rows))

    async def find(self, words: str) -> ToolResult:
        is_sql = re.match(r"(?is)\W*(?:sql\s+)?select\b.*\bfrom\s+\w", words)
        require(not is_sql, f"{LOOKUP} takes a question in words. Give a query to the tool sql.")
        is_question = len(re.findall(r"[^\W\d_]{2,}", words)) >= 3 and not re.search("[={]", words)
        note = "The shopper's own question was looked up." * bool(words and not is_question)
        look_up = await self.chosen(words if is_question else self.question)
        rows = await run_query(look_up.sql, self.tables, self.limits)
        if rows and TIES in rows[0]:
            rows = rows[: look_up.limit or max(FIRST_ROWS, int(rows[0][TIES]))]
        finding = FindingWriter(look_up, self.tables.units)
        shown = [{n: cell for n, cell in row.items() if n not in (MATCHES, TIES)} for row in rows]
        return ToolResult(shown, look_up.sql, lambda count: finding(rows[:count]), note)

    async def chosen(self, question: str) -> LookUp:
        """Asks the LLM for the table, filters, sort order and output that answer a question."""
        sources, catalogue = sources_of(self.tables.described), self.shop.catalogue
        cues = Cues(question, catalogue)
        task, examples = prompts.table_task(sources), prompts.table_examples(sources)
        tables = {"table": cues.tables(sources)}
        reply = await self._choose("table", task, examples, question, tables, TOKENS_A_TABLE)
        source = sources[reply["table"]]
        columns = self._filled(source, mentions_in(question, source, catalogue))
        source = source._replace(columns={column.name: column for column in columns})
        mentions = [cues.readings(m, columns) for m in mentions_in(question, source, catalogue)]
        filters = {
            f"filter{number}": {f.option: f for f in mention}
            for number, mention in enumerate(mentions, 1)
        }
        filtered = [mention[0].column for mention in mentions]
        sortings = cues.orders(orders(columns), columns, filtered)
        wanted = cues.shows(shows(columns), columns, filtered, is_ordered="none" not in sortings)
        options: dict[str, Collection[str]] = {**filters, "order": sortings, "show": wanted}
        tokens = TOKENS_A_MENTION * len(mentions) + TOKENS_AN_ENDING
        examples = prompts.option_examples()
        reply = await self._choose("lookup", prompts.OPTIONS, examples, question, options, tokens)
        chosen = [choices[reply[name]] for name, choices in filters.items()]
        order = sortings[reply["order"]]
        return LookUp(source, chosen, order, cues.grouped(wanted[reply["show"]], order))

    def _filled(self, source: JoinedTable, mentions: Sequence[Mention]) -> list[TableColumn]:
        """Returns a table's columns, except those that are empty for the items asked about."""
        narrowing = "item", self.shop.catalogue.kind_column
        # A mention with more readings than itself and none may be a negation.
        conditions = [m[0].sql for m in mentions if m[0].column in narrowing and not m[2:]]
        if source.name == "candidates":
            conditions = [f"item IN ({', '.join(map(literal, self.among))})"]
        columns = list(self.tables.described["items"].values())
        if not (conditions and columns):
            return list(source.columns.values())
        counts = ", ".join(f"count({column.sql})" for column in columns)
        where = " OR ".join(conditions)
        filled = self.shop.database.row(f"SELECT {counts} FROM items WHERE {where}")
        empty = [column for column, count in zip(columns, filled, strict=True) if not count]
        return [column for column in source.columns.values() if column not in empty]

    async def _choose(
        self,
        name: str,
        task: str,
        examples: Sequence[Any],
        question: str,
        options: Mapping[str, Collection[str]],
        tokens: int,
    ) -> dict[str, Any]:
        """Has the LLM fill each field of a JSON reply from `options`, given few-shot `examples`."""
        if all(len(choices) == 1 for choices in options.values()):
            return {field: next(iter(choices)) for field, choices in options.items()}
        fields = {field: Literal[tuple(choices)] for field, choices in options.items()}
        while True:
            messages = conversation(task, [*examples, {"question": question}])
            if not examples or size_of_call(messages, fields, tokens) <= self.llm.budget.context:
                return await self.llm.ask(name, messages, fields, tokens)
            examples = examples[2:]
