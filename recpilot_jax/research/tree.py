"""The tree of steps that the research agent took, and the rows that they found."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

Cells = dict[str, str]
"""One row of a result, as text by column name."""
ROOT, FINISH = 0, "finish"


class ResearchStep(BaseModel):
    """One step of the agent: a thought, a tool with its input, and the observation."""

    number: int
    after: int = Field(description="The step that it follows, or 0 for the question.")
    thought: str = ""
    tool: str | None = Field(default=None, description="Null for an invalid reply.")
    input: str = ""
    rows: dict[str, Cells] = Field(default={}, description="By label, as in r7.")
    note: str = Field(default="", description="The rest of the observation.")
    failed: bool = False
    query: str = Field(default="", description="The SQL that a look-up ran.")
    finding: str = Field(default="", description="The result, in a sentence by code.")
    stated: list[str] = Field(default=[], description="The rows that `finding` states.")
    summary: str | None = Field(
        default=None, description="What the model saw in its place, once the context had filled."
    )


class Tree:
    """The steps taken so far, numbered from 1. Each names the step that it follows."""

    def __init__(self) -> None:
        self.steps: list[ResearchStep] = []
        self.tip = ROOT
        """The number of the last step on the branch that is being followed."""

    def path(self) -> list[ResearchStep]:
        """Returns the steps from the question to the tip."""
        path, number = [], self.tip
        while number != ROOT:
            path.append(self.steps[number - 1])
            number = path[-1].after
        return path[::-1]

    def labelled(self, rows: list[Cells]) -> dict[str, Cells]:
        """Gives the next step's rows labels, such as r7, that continue those already used."""
        used = [int(label[1:]) for step in self.steps for label in step.rows]
        return {f"r{number}": row for number, row in enumerate(rows, max(used, default=0) + 1)}


def rows_of(steps: Sequence[ResearchStep]) -> dict[str, Cells]:
    return {label: row for step in steps for label, row in step.rows.items()}


def line(label: str, row: Cells) -> str:
    """Formats a labelled row as the model and the terminal see it."""
    return f"{label}: " + "; ".join(f"{name}={text}" for name, text in row.items())
