"""The facts that an LLM may cite, and the JSON form of the sentences that it writes."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.reports.language import Language, rounded

RELATIONS = ["lower", "higher", "lowest", "highest", "better", "worse", "best", "worst"]
RELATIONS += ["same", "has", "lacks"]
REVIEW, DESCRIPTION = Attribute("review", "choice"), Attribute("description", "choice")


def _asked(default: Any = ..., **limits: Any) -> Any:
    """Returns a pydantic field whose limits are in its JSON Schema but not enforced on a reply."""
    return Field(default, json_schema_extra=limits)


def passage_of(most: int) -> Any:
    """Returns the pydantic type of a passage, whose JSON Schema asks for 1 to `most` sentences."""
    return Annotated[list[Sentence], _asked(minItems=1, maxItems=most)]


# The docstrings of `Claim` and `Sentence` are sent to the LLM, as part of the JSON Schema.
class Claim(BaseModel):
    """One comparison that a sentence makes."""

    item: str = _asked(maxLength=6)
    attribute: str = _asked(maxLength=60)
    relation: str = _asked(enum=RELATIONS)
    than: Annotated[str, BeforeValidator(lambda given: given or "")] = _asked("", maxLength=6)


class Sentence(BaseModel):
    """A sentence with references, as an LLM writes it."""

    text: str = _asked(maxLength=300)
    claims: Annotated[list[Claim], BeforeValidator(lambda x: x or [])] = _asked([], maxItems=4)


class Fact(NamedTuple):
    """A fact that an LLM may cite: one attribute value or query result cell, or a quotable text."""

    attribute: Attribute
    text: str
    number: float | None = None
    unit: str = ""
    source: str = ""
    """For a quotable excerpt, the credit that is shown with it, such as "review 3"."""


class Entry(NamedTuple):
    """The citable facts of one item or query result row. Entries about one item share its id."""

    id: str
    title: str
    facts: dict[str, Fact]


@dataclasses.dataclass(frozen=True)
class FactSheet:
    """The facts that an LLM may cite, keyed by the item or row labels it writes, such as `A`."""

    language: Language
    entries: Mapping[str, Entry]
    compared: Collection[str]
    """The ids of the items over which a superlative such as "cheapest" is checked."""
    top: str | None = None
    """The id of the item that a report, or the research agent's answer, recommends first."""
    kind: str | None = None
    computed: Collection[Attribute] = ()
    """The columns that a SQL query computed, whose names may not describe their contents."""

    @property
    def attributes(self) -> dict[str, Attribute]:
        facts = (pair for entry in self.entries.values() for pair in entry.facts.items())
        return {key: fact.attribute for key, fact in facts if not fact.source}

    def fact(self, id: str, attribute: Attribute) -> Fact | None:
        facts = (f for e in self.entries.values() if e.id == id for f in e.facts.values())
        return next((fact for fact in facts if fact.attribute == attribute), None)

    def as_data(self) -> dict[str, dict[str, str]]:
        """Returns each item's title and values by its label, as JSON for the LLM's prompt."""
        return {
            handle: {"title": entry.title} | {key: fact.text for key, fact in entry.facts.items()}
            for handle, entry in self.entries.items()
        }


def key_of(attribute: Attribute) -> str:
    """Returns an attribute's name in placeholders, such as `noise_db` in `{A.noise_db}`."""
    return "_".join(attribute.words)


def facts_of(
    item: Item, attributes: Mapping[str, Attribute], language: Language
) -> dict[str, Fact]:
    """Returns an item's attribute values by placeholder name, formatted as a page shows them."""
    facts = {}
    for name, value in item.values.items():
        attribute, number = attributes[name], value.number and rounded(value.number)
        text = language.value(attribute, value)
        facts[key_of(attribute)] = Fact(attribute, text, number, value.written_unit)
    return facts
