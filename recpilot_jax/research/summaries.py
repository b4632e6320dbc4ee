"""Fits tool results into the LLM's context window, by truncating rows or summarising them."""

import contextlib
from collections.abc import Mapping

from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.llm.config import InvalidReply
from recpilot_jax.llm.schemas import some_of
from recpilot_jax.research import prompts
from recpilot_jax.research.budget import BudgetedLlm, tokens_in
from recpilot_jax.research.tree import ResearchStep, Row, line

MOST_PARTS, ROWS_A_PART, LONGEST_SUMMARY = 3, 3, 300


def first_rows(rows: Mapping[str, Row], tokens: int) -> dict[str, Row]:
    """Returns the first query result rows that fit in `tokens`. A long first one loses cells."""
    kept: dict[str, Row] = {}
    for label, row in rows.items():
        while not kept and tokens_in(line(label, row)) > tokens:
            longest = max(row, key=lambda name: len(row[name]))
            row = {name: text for name, text in row.items() if name != longest}
        if (tokens := tokens - tokens_in(line(label, row))) < 0:
            break
        kept[label] = row
    return kept


async def of_rows(
    llm: BudgetedLlm, question: str, rows: Mapping[str, Row]
) -> tuple[str, dict[str, Row], int]:
    """Has the LLM summarise query results. Returns the text, the rows cited and the count read."""
    left, summaries, cited = dict(rows), list[str](), dict[str, Row]()
    while left and len(summaries) < MOST_PARTS:
        part = first_rows(left, (llm.budget.context - tokens_in(question)) * 2 // 3)
        data = {"question": question, "rows": [line(*row) for row in part.items()]}
        fields = {"summary": str, "rows": some_of(part, ROWS_A_PART)}
        reply = await llm.ask("summary", prompts.aside(prompts.SUMMARY, data), fields, 200)
        summaries.append(printable(reply["summary"])[:LONGEST_SUMMARY])
        cited |= {label: part[label] for label in reply["rows"]}
        left = {label: row for label, row in left.items() if label not in part}
    return " ".join(summaries), cited, len(rows) - len(left)


async def of_step(llm: BudgetedLlm, question: str, step: ResearchStep) -> str:
    """Has the LLM summarise an old tool result, or truncates it if it has no rows or that fails."""
    shown = prompts.shown(step)
    summary = " ".join(shown["observation"])
    if step.rows:
        messages = prompts.aside(prompts.SHORTEN, {"question": question, **shown})
        with contextlib.suppress(InvalidReply):
            summary = (await llm.ask("shorten", messages, {"summary": str}, 120))["summary"]
    return printable(summary)[:LONGEST_SUMMARY]
