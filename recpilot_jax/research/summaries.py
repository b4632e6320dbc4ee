"""Fits observations into the context window, by truncating rows and by LLM summaries."""

import contextlib
from collections.abc import Mapping

from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.llm.config import InvalidReply
from recpilot_jax.llm.schemas import some_of
from recpilot_jax.research import prompts
from recpilot_jax.research.budget import Meter, tokens_in
from recpilot_jax.research.tree import Cells, ResearchStep, line

MOST_PARTS, ROWS_A_PART, LONGEST_SUMMARY = 3, 3, 300


def first_rows(rows: Mapping[str, Cells], tokens: int) -> dict[str, Cells]:
    """Returns the first rows that fit in `tokens`. A first row that is too long loses cells."""
    kept: dict[str, Cells] = {}
    for label, row in rows.items():
        while not kept and tokens_in(line(label, row)) > tokens:
            longest = max(row, key=lambda name: len(row[name]))
            row = {name: text for name, text in row.items() if name != longest}
        if (tokens := tokens - tokens_in(line(label, row))) < 0:
            break
        kept[label] = row
    return kept


async def of_rows(
    meter: Meter, question: str, rows: Mapping[str, Cells]
) -> tuple[str, dict[str, Cells], int]:
    """Summarises rows. Returns the summary, the rows that it cites, and how many were read."""
    left, said, cited = dict(rows), list[str](), dict[str, Cells]()
    while left and len(said) < MOST_PARTS:
        part = first_rows(left, (meter.budget.context - tokens_in(question)) * 2 // 3)
        data = {"question": question, "rows": [line(*row) for row in part.items()]}
        fields = {"summary": str, "rows": some_of(part, ROWS_A_PART)}
        reply = await meter.ask("summary", prompts.aside(prompts.SUMMARY, data), fields, 200)
        said.append(printable(reply["summary"])[:LONGEST_SUMMARY])
        cited |= {label: part[label] for label in reply["rows"]}
        left = {label: row for label, row in left.items() if label not in part}
    return " ".join(said), cited, len(rows) - len(left)


async def of_step(meter: Meter, question: str, step: ResearchStep) -> str:
    """Summarises an old step. With no rows or no valid reply, its observation is truncated."""
    shown = prompts.shown(step)
    summary = " ".join(shown["observation"])
    if step.rows:
        messages = prompts.aside(prompts.SHORTEN, {"question": question, **shown})
        with contextlib.suppress(InvalidReply):
            summary = (await meter.ask("shorten", messages, {"summary": str}, 120))["summary"]
    return printable(summary)[:LONGEST_SUMMARY]
