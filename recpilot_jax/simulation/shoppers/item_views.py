"""RecoWorld's three ways to show an item to an LLM-played shopper: text, picture or semantic id."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from recpilot_jax.catalogue.semantic_ids import SemanticIds, Uniqueness
from recpilot_jax.errors import require
from recpilot_jax.model.list_files import write_semantic_ids
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.simulation.shoppers import prompts
from recpilot_jax.simulation.shoppers.item_vectors import item_vectors
from recpilot_jax.simulation.world import Numbers, World
from recpilot_jax.storage.paths import Location

VIEWS = "text", "picture", "semantic_id"


@dataclasses.dataclass
class ViewTally:
    """Counts the items shown to LLM shoppers, and those that lacked a picture or semantic id."""

    view: str = "text"
    note: str = ""
    """A note for the study's page on how items were shown. It is empty if they were plain text."""
    items_as_text: int = 0
    """The number of items shown as text because they have no picture, or no semantic id."""
    shown: int = 0
    """The number of impressions: times that any item was shown to an LLM-played shopper."""
    shown_as_text: int = 0
    """The number of impressions shown as text, for lack of a picture or a semantic id."""
    semantic_ids: Uniqueness | None = None


@dataclasses.dataclass
class ItemView:
    """Shows items to LLM-played shoppers as text, as a title and picture, or as a semantic id."""

    world: World
    tally: ViewTally = dataclasses.field(default_factory=ViewTally)
    labels: Mapping[int, str] = dataclasses.field(default_factory=dict)
    """By item index, the title or semantic id that an LLM shopper sees in place of the text."""
    pictures: Mapping[int, str] = dataclasses.field(default_factory=dict)
    """The web address of an item's picture, which only the LLM's server fetches."""
    semantic_ids: SemanticIds | None = None

    def show(self, items: Iterable[int]) -> tuple[dict[str, str], dict[str, str]]:
        """Returns the items' texts and picture URLs for a prompt, each keyed `item_1` and so on."""
        slots = {prompts.slot(number): item for number, item in enumerate(items)}
        self.tally.shown += len(slots)
        if self.tally.view != "text":
            self.tally.shown_as_text += sum(not self.labels.get(item) for item in slots.values())
        pictures = {slot: self.pictures[x] for slot, x in slots.items() if x in self.pictures}
        return {slot: self._text(item) for slot, item in slots.items()}, pictures

    def prompt(self, prompt: prompts.Prompt) -> prompts.Prompt:
        """Adapts an LLM shopper's prompt to items that are shown as pictures or semantic ids."""
        if self.semantic_ids is not None:
            return prompts.for_semantic_ids(prompt)
        return (prompt[0] + prompts.OF_PICTURES, *prompt[1:]) if self.pictures else prompt

    def profile(self, rated: Mapping[str, Numbers]) -> dict[str, Any]:
        """Returns extra fields for an LLM shopper's profile: any semantic ids of `rated` items."""
        if self.semantic_ids is None:
            return {}
        return {"history": {kind: list(map(self._text, items)) for kind, items in rated.items()}}

    def publish(self, out: Path, say: Callable[[str], None]) -> None:
        """Writes any semantic ids into `out`, and tells `say` how shoppers are shown items."""
        if self.semantic_ids is not None:
            write_semantic_ids(out / "semantic_ids.parquet", self.semantic_ids)
        if self.tally.note:
            say(self.tally.note)

    def _text(self, item: int) -> str:
        return self.labels.get(item) or self.world.describe(item)


def item_view(name: str, world: World, model: Location | None = None) -> ItemView:
    """Builds the presenter of items to LLM shoppers. `name` is text, picture or semantic_id.

    Semantic ids come from the item vectors of the exported `model`, if it is given.
    """
    view, numbers = ItemView(world, ViewTally(name)), world.item_numbers
    if name == "text":
        return view
    if name == "picture":
        listed = world.listed_items()
        view.pictures = {number: item.picture for number, item in listed.items() if item.picture}
        view.labels = {number: listed[number].title for number in view.pictures}
        require(
            bool(view.pictures),
            "The item view picture needs a column of http or https addresses in the catalogue. "
            "Name it image_url, or point to it with --attributes COLUMN=picture.",
        )
        note = "Shoppers see titles and pictures, whose addresses are sent to the LLM's server."
    else:
        if model:
            ids, source = Predictor(model).related.semantic_ids, "the model's item vectors"
        else:
            ids = SemanticIds(world.item_ids, item_vectors(world))
            source = "the catalogue and the shoppers' part of the log"
        texts = zip(ids.items, ids.texts, strict=True)
        view.labels = {numbers[item]: text for item, text in texts if item in numbers}
        require(bool(view.labels), "The model has a vector for no item of the log.")
        view.semantic_ids, view.tally.semantic_ids = ids, ids.uniqueness
        note = f"Shoppers see semantic ids, made from {source}. {ids.uniqueness}"
    if lacking := len(numbers) - len(view.labels):
        note += f" Items with no {'picture' if view.pictures else 'vector'}, which are shown as "
        note += f"text: {lacking:,} of {len(numbers):,}."
    view.tally.note, view.tally.items_as_text = note, lacking
    return view
