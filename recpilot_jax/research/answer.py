"""The research agent's checked answer, as it is stored and shown."""

from typing import Literal

from pydantic import BaseModel, Field

from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.llm.config import Usage
from recpilot_jax.pages.templates import render
from recpilot_jax.research.tree import ResearchStep, Row, line


class Dropped(BaseModel):
    """A sentence that the grounding check removed from an answer, and the reason."""

    sentence: str
    fault: str


class Answer(BaseModel):
    """The research agent's answer, with the rows that it cites and every step that led to it."""

    version: Literal[1] = 1
    question: str
    user: str | None
    model: str
    planner: str
    text: str = ""
    items: dict[str, str] = Field(default={}, description="The titles of its picks, by item id.")
    rows: dict[str, Row] = Field(description="The cited rows, or with no reply all rows found.")
    partial: str | None = Field(description="Why the research was cut short, if it was.")
    failure: str | None
    dropped: list[Dropped] = []
    steps: list[ResearchStep]
    path: list[int] = Field(description="The steps that were not abandoned.")
    usage: Usage
    seconds: float
    assumed: list[str] = Field(default=[], description="Defaults taken after invalid LLM replies.")
    finding_of: int | None = Field(default=None, description="The step that gave `text`, if any.")
    unused: list[str] = Field(default=[], description="Cited rows that no sentence uses.")
    set_aside: list[str] = Field(default=[], description="Notes on ignored parts of the reply.")

    @property
    def evidence(self) -> dict[str, Row]:
        """The query result rows that the answer both cites and uses, by label, such as r7."""
        return {label: row for label, row in self.rows.items() if label not in self.unused}

    @property
    def found_by(self) -> dict[str, int]:
        """For each query result row's label, the number of the agent's step that found it."""
        return {label: step.number for step in self.steps for label in step.rows}

    @property
    def said(self) -> str:
        """The answer's text, or a sentence that says why there is none."""
        return self.text or (
            "No sentence of the answer passed the check." if self.dropped else "There is no answer."
        )

    @property
    def warnings(self) -> list[str]:
        partial = [f"This answer is partial: {self.partial}."] * bool(self.partial)
        is_uncited = self.text and not self.rows and not self.finding_of
        uncited = ["This answer cites no row of the data."] * bool(is_uncited)
        return [*partial, *uncited, *dict.fromkeys(self.assumed)]

    def as_text(self) -> str:
        usage, unused = self.usage, ", ".join(self.unused)
        parts = [
            [*self.warnings, self.said],
            [f"{printable(item)}  {title}" for item, title in self.items.items()],
            [line(*row) for row in self.evidence.items()],
            [f"Cited, but no sentence draws on it: {unused}."] * bool(unused) + self.set_aside,
            [
                f"Steps: {len(self.steps)}. Calls: {usage.calls:,}, with {usage.prompt_tokens:,} "
                f"tokens in and {usage.completion_tokens:,} out. "
                f"Sentences that the check dropped: {len(self.dropped)}."
            ],
        ]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def as_html(self) -> str:
        return render("research/tree.html.jinja", answer=self)
