"""The tables that are counted from a training log, as a network and an export hold them.

Low-rank embeddings blur a pair of items that only a few users have shown, and counts keep it.
No training step reads the counts, since they hold the very targets that it predicts.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from recpilot_jax.policy.batch import AnyArray

COUNTS, BY_TOKEN = "counts", "token_counts"
"""The key of the counts in a network's parameters, and below it that of the sharded tables."""
NEIGHBOURS, LOOKALIKES, BEST_SELLERS = 32, 16, 64
LIFTS = (
    *("sales", "events", "pairs"),
    *("events_lately", "events_very_lately", "sales_lately", "sales_very_lately"),
    *("events_late", "events_very_late"),
)
"""Item statistics, each the log of the item's total over what is usual for its number of users."""
ITEM_FEATURES = "popularity", *LIFTS, "is_rare", "is_added"
STATISTICS = *ITEM_FEATURES, "scale", "category"
"""The columns of `statistics`. `scale` turns a pair count into a cosine. Category 0 is none."""
DUE_DAYS = 0, 1, 3, 7, 14, 28, 56, 112
"""The starts of the ranges of days since a user last bought from a category."""


def stored_name(table: str) -> str:
    """Returns the name in an export's weights of one of the tables with a row for each token."""
    return f"{COUNTS}/{BY_TOKEN}/{table}"


class Counts(NamedTuple):
    """Counts of the training log, and their weights in a list's logits. Tokens are held as floats.

    Attributes:
        token_counts: Tables with a row for every token, a rare item's too. `neighbours` has the K
            tokens that most often come near it, then their K counts after it, and their K counts
            before it. `statistics` has the columns `STATISTICS`. With pretrained vectors, `vectors`
            has them at unit length, and `lookalikes` has the tokens whose vectors are nearest.
        best_sellers: The tokens of the items that were bought most.
        follows: The log-lift of buying from a category (column) soon after an event in one (row).
        due: The log-lift of buying from a category (row), by the time since the user last did.
            Column 0 is for never, and the others are for the ranges of `DUE_DAYS`.
        weights: Each feature's weight for the next session (row 0), and within a session (row 1).
    """

    token_counts: dict[str, Any]
    best_sellers: Float[AnyArray, "best"]
    follows: Float[AnyArray, "categories categories"]
    due: Float[AnyArray, "categories ranges"]
    weights: Float[AnyArray, "2 W"]


@dataclasses.dataclass(frozen=True)
class CountedCatalogue:
    """What the counts have read from the catalogue, and so need for an item that is added later."""

    category_column: str = ""
    categories: tuple[str, ...] = ()
    """The values of that column, which are numbered from 1."""
    vector_width: int = 0
    """The width to which pretrained item vectors were reduced, or 0 if there are none."""
    text_model: str = ""
    """The encoder that made the vectors from titles, or "" if the catalogue held them."""

    def with_vectors(self, width: int, text_model: str) -> "CountedCatalogue":
        return dataclasses.replace(self, vector_width=width, text_model=text_model)

    def shapes(self, tokens: int, weights: int) -> dict[str, Any]:
        """Returns the shapes of the `Counts` for so many `tokens`, rare items' included."""

        def of(*shape: int) -> Any:
            return jax.ShapeDtypeStruct(shape, jnp.float32)

        widths = {"neighbours": 3 * NEIGHBOURS, "statistics": len(STATISTICS)}
        if self.vector_width:
            widths |= {"vectors": self.vector_width, "lookalikes": LOOKALIKES}
        by_token = {name: of(tokens, width) for name, width in widths.items()}
        size = 1 + len(self.categories)
        of_categories = of(size, size), of(size, 1 + len(DUE_DAYS))
        return Counts(by_token, of(BEST_SELLERS), *of_categories, of(2, weights))._asdict()
