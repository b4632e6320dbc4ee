"""What follows what, by the catalogue's categories: which come next, and when each is due again."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from recpilot_jax.catalogue.attributes import category_rank
from recpilot_jax.data.reading.catalogue import Fields
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import spread
from recpilot_jax.policy.count_tables import DUE_DAYS, CountedCatalogue
from recpilot_jax.policy.hyperparameters import Hyperparameters

MOST_CATEGORIES = 1023
"""If a catalogue has more categories than this, only those with the most items are counted."""
MOST_SESSIONS, LOOK_BACK = 10_000, 512
"""Lifts are counted over at most this many training sessions, and the last steps before each."""


def catalogue_categories(listed: Fields) -> CountedCatalogue:
    """Finds the catalogue's category column by its name, and lists the column's values."""
    columns = next(iter(listed.values()), {})
    ranks = {name: rank for name in columns if (rank := category_rank(name)) is not None}
    for column in sorted(ranks, key=ranks.__getitem__):
        sizes = Counter(sorted(filter(None, (fields[column] for fields in listed.values()))))
        if len(sizes) > 1:
            return CountedCatalogue(column, tuple(x for x, _ in sizes.most_common(MOST_CATEGORIES)))
    return CountedCatalogue()


def category_numbers(
    about: CountedCatalogue, items: Sequence[Mapping[str, str | None]]
) -> Int[np.ndarray, "items"]:
    """Returns the category of each item from its catalogue fields, or 0 if it has none."""
    numbers = {name: number for number, name in enumerate(about.categories, 1)}
    return np.array([numbers.get(x.get(about.category_column) or "", 0) for x in items], int)


def category_lifts(
    dataset: Dataset, category: Int[np.ndarray, "items"], size: int, hyper: Hyperparameters
) -> tuple[Float[np.ndarray, "size size"], Float[np.ndarray, "size ranges"]]:
    """Returns the tables `follows` and `due` of `Counts`, from the training sessions that buy."""
    timeline, sessions = dataset.timeline, dataset.training_sessions(browsing=False)
    sessions = sessions[:: 1 + len(sessions) // MOST_SESSIONS] if size > 1 else sessions[:0]
    bought = np.zeros((len(sessions), size), np.float32)
    row, step = spread(*dataset.span(sessions))
    is_sale = timeline.action[step] == dataset.purchase
    bought[row[is_sale], category[timeline.item[step[is_sale]]]] = 1
    # What is expected of a session depends on the category's sales, and on the basket's size.
    expected = np.outer(bought.sum(1), bought.sum(0) / max(bought.sum(), 1))

    start, end = dataset.history_span(sessions)[0], dataset.span(sessions)[0]
    row, step = spread(np.maximum(start, end - hyper.category_steps), end)
    places = category[timeline.item[step]], row
    before = sparse.csr_array((np.ones(len(row), bool), places), (size, len(sessions)))

    row, step = spread(np.maximum(start, end - LOOK_BACK), end)
    row, step = (x[timeline.action[step] == dataset.purchase] for x in (row, step))
    age, since = timeline.day[end[row] - 1] - timeline.day[step], np.zeros(bought.shape, np.int8)
    # Of a category's several purchases, the latest is assigned last, and so stays.
    since[row, category[timeline.item[step]]] = np.searchsorted(DUE_DAYS, age, "right")

    def by_range(values: np.ndarray) -> np.ndarray:
        return np.stack([values.sum(0, where=since == x) for x in range(1 + len(DUE_DAYS))], 1)

    def lift(real: np.ndarray, usual: np.ndarray) -> np.ndarray:
        prior = hyper.category_pseudo_count
        return np.log((real + prior) / (usual + prior), dtype=np.float32)

    return lift(before @ bought, before @ expected), lift(by_range(bought), by_range(expected))
