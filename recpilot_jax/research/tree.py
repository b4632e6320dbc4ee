"""The tree of tool calls (steps) that the research agent made, and their result rows."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

Row = dict[str, str]
"""One row of the result of a research agent's tool, as text by column name."""
ROOT, FINISH = 0, "finish"


class ResearchStep(BaseModel):
    """One step of the research agent: a thought, a tool with its input, and the result."""

    number: int
    after: int = Field(description="The step that it follows, or 0 for the question.")
    thought: str = ""
    tool: str | None = Field(default=None, description="Null for an invalid reply.")
    input: str = ""
    rows: dict[str, Row] = Field(default={}, description="By label, as in r7.")
    note: str = Field(default="", description="The rest of the observation.")
    failed: bool = False
    is_cut: bool = Field(default=False, description="Whether the result had more than `rows`.")
    query: str = Field(default="", description="The SQL that a look-up ran.")
    finding: str = Field(default="", description="The result, in a sentence by code.")
    stated: list[str] = Field(default=[], description="The rows that `finding` states.")
    summary: str | None = Field(
        default=None, description="What the model saw in its place, once the context had filled."
    )


class Tree:
    """The research agent's steps so far, numbered from 1. Each names its parent step."""

    def __init__(self) -> None:
        self.steps: list[ResearchStep] = []
        self.tip = ROOT
        """The number of the agent's current step: the last on the branch that it is following."""

    def path(self) -> list[ResearchStep]:
        """Returns the agent's steps on the current branch, from the first to the current one."""
        path, number = [], self.tip
        while number != ROOT:
            path.append(self.steps[number - 1])
            number = path[-1].after
        return path[::-1]

    def labelled(self, rows: list[Row]) -> dict[str, Row]:
        """Labels a tool's result rows r7, r8 and so on, continuing from earlier steps' labels."""
        used = [int(label[1:]) for step in self.steps for label in step.rows]
        return {f"r{number}": row for number, row in enumerate(rows, max(used, default=0) + 1)}


def rows_of(steps: Sequence[ResearchStep]) -> dict[str, Row]:
    return {label: row for step in steps for label, row in step.rows.items()}


def line(label: str, row: Row) -> str:
    """Formats a tool's result row, with its label such as r7, as one line of text."""
    return f"{label}: " + "; ".join(f"{name}={text}" for name, text in row.items())
