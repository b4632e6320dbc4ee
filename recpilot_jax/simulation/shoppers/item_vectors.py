"""Item vectors for semantic ids, from the catalogue and the log's split that fits the simulator.

No other split is read, so an id leaks no held-out interaction and favours no recommender.
"""

import itertools
from collections.abc import Hashable, Iterable

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from recpilot_jax.catalogue.quantisation import Vectors
from recpilot_jax.catalogue.text import item_text
from recpilot_jax.simulation.world import Part, World

WIDTH, RANK = 64, 16
"""The width of the random projection of items' text, and the rank of the interactions' SVD."""
WORDS_WEIGHT, USERS_WEIGHT = 0.5, 0.5
"""The weights of an item's words and of its users in its vector, where category tags weigh 1.

The first code of a semantic id is therefore mostly a category.
"""


def item_vectors(world: World) -> Vectors:
    """Returns a vector for each item, from its category tags, its text and its users in the log."""
    tags: list[list[Hashable]] = [[] for _ in world.item_ids]
    for tag, items in world.tagged.items():
        for item in items.tolist():
            tags[item].append(tag)
    rng = np.random.default_rng(0)
    described = _projected(tags, rng) + WORDS_WEIGHT * _projected(_words(world), rng)
    return np.hstack([described, USERS_WEIGHT * _by_users(world)], dtype=np.float32)


def _words(world: World) -> Iterable[list[str]]:
    """Yields the words of each item's catalogue row, without its links and picture addresses."""
    assert world.catalogue
    roles = world.catalogue.uncompared
    addresses = {name for name, role in roles.items() if role != "text"}
    for item in world.item_ids:
        cells = world.catalogue.fields.get(item, {})
        text = item_text({name: cell for name, cell in cells.items() if name not in addresses})
        yield text.casefold().split()


def _projected(bags: Iterable[Iterable[Hashable]], rng: np.random.Generator) -> Vectors:
    """Returns a unit-length random projection of the TF-IDF vector of each item's bag of terms.

    A truncated SVD would drop the rare words, which are all that tells many items apart.
    """
    numbers: dict[Hashable, int] = {}
    rows = [sorted({numbers.setdefault(term, len(numbers)) for term in bag}) for bag in bags]
    terms = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
    weights = np.log((len(rows) + 1) / np.bincount(terms)[terms], dtype=np.float32)
    edges = np.cumsum([0, *map(len, rows)])
    table = sparse.csr_array((weights, terms, edges), (len(rows), len(numbers)))
    return normalize(table @ rng.standard_normal((len(numbers), WIDTH), np.float32))


def _by_users(world: World) -> Vectors:
    """Returns each item's unit vector in an SVD of the interactions, or zeros if it has none."""
    pairs = world.parts[Part.SHOPPER]
    counts, sizes = world.counts(pairs), np.bincount(pairs.user)
    scaled = world.matrix(pairs, (counts[pairs.item] * sizes[pairs.user]) ** -0.5)
    users, _, _ = randomized_svd(scaled, min(RANK, *scaled.shape), random_state=0)
    # Unlike the SVD's own right factor, this gives items with the same users exactly one vector.
    return normalize(scaled.T @ users)
