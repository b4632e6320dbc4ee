"""The fact sheet, which holds all that an LLM may refer to, and the form of what it writes."""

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
    """Returns a field whose limits are only asked for, so that a breach costs one sentence."""
    return Field(default, json_schema_extra=limits)


def passage_of(most: int) -> Any:
    """Returns the type of a passage, for which an LLM is asked for so many sentences."""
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
    """One value of an item or a row, or one passage that may be quoted."""

    attribute: Attribute
    text: str
    number: float | None = None
    unit: str = ""
    source: str = ""
    """For a quotation, the words that say where it is from."""


class Entry(NamedTuple):
    """An item, or a row that a query found. Entries about one item have the same id."""

    id: str
    title: str
    facts: dict[str, Fact]


@dataclasses.dataclass(frozen=True)
class Sheet:
    """The entries by the handles that the LLM calls them by, such as `A` or `r7`."""

    language: Language
    entries: Mapping[str, Entry]
    compared: Collection[str]
    """The ids among which an item can be the cheapest, or the like."""
    top: str | None = None
    """The id of the top pick."""
    kind: str | None = None
    computed: Collection[Attribute] = ()
    """Columns that a query made, whose names do not say what they hold."""

    @property
    def attributes(self) -> dict[str, Attribute]:
        facts = (pair for entry in self.entries.values() for pair in entry.facts.items())
        return {key: fact.attribute for key, fact in facts if not fact.source}

    def fact(self, id: str, attribute: Attribute) -> Fact | None:
        facts = (own for e in self.entries.values() if e.id == id for own in e.facts.values())
        return next((fact for fact in facts if fact.attribute == attribute), None)

    def as_data(self) -> dict[str, dict[str, str]]:
        """Returns the entries as a prompt shows them."""
        return {
            handle: {"title": entry.title} | {key: fact.text for key, fact in entry.facts.items()}
            for handle, entry in self.entries.items()
        }


def key_of(attribute: Attribute) -> str:
    """Returns the name by which a reference calls an attribute."""
    return "_".join(attribute.words)


def facts_of(
    item: Item, attributes: Mapping[str, Attribute], language: Language
) -> dict[str, Fact]:
    """Returns an item's values, in the page's words."""
    facts = {}
    for name, value in item.values.items():
        attribute, number = attributes[name], value.number and rounded(value.number)
        text = language.value(attribute, value)
        facts[key_of(attribute)] = Fact(attribute, text, number, value.written_unit)
    return facts
