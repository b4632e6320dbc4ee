"""Pretrained item vectors, centred and reduced by PCA, and each item's nearest items by them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from recpilot_jax.catalogue.quantisation import k_means, nearest_codes
from recpilot_jax.policy.count_tables import LOOKALIKES

WIDTH = 64
MOST_FITTED = 50_000
"""The principal axes are found from at most this many evenly spaced vectors."""
MOST_COMPARED = 16_384
"""With more items than this, lookalikes are sought within k-means clusters of a quarter as many."""
_ROWS_AT_ONCE = 1024
Vectors = Float[np.ndarray, "items D"]
"""A vector for each item. A row of zeros means that the item has none."""


class Projection(NamedTuple):
    """The mean of a catalogue's pretrained vectors, and their first principal axes."""

    mean: Float[np.ndarray, "D"]
    axes: Float[np.ndarray, "D width"]

    @staticmethod
    def fit(vectors: Vectors) -> "Projection":
        sample = vectors[:: 1 + len(vectors) // MOST_FITTED].astype(float)
        centred = sample - sample.mean(0)
        axes = np.linalg.eigh(centred.T @ centred)[1][:, : -WIDTH - 1 : -1]
        return Projection(sample.mean(0).astype(np.float32), axes.astype(np.float32))

    def reduced(self, vectors: Vectors) -> Vectors:
        """Projects vectors, and scales them to unit length."""
        own = (vectors @ self.axes - self.mean @ self.axes) * vectors.any(1, keepdims=True)
        return own / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), 1e-12)


def lookalikes(
    vectors: Vectors, is_offered: Bool[np.ndarray, "items"]
) -> Int[np.ndarray, "items K"]:
    """Returns for each item the offered items whose unit vectors are nearest, padded with 0."""
    found, items = np.zeros((len(vectors), LOOKALIKES), int), np.flatnonzero(vectors.any(1))
    clusters = np.zeros(len(items), int)
    if len(items) > MOST_COMPARED:
        size = 4 * len(items) // MOST_COMPARED
        clusters = nearest_codes(
            own := vectors[items], k_means(own, size, np.random.default_rng(0))
        )
    by_cluster = items[np.argsort(clusters, kind="stable")]
    for cluster in np.split(by_cluster, np.bincount(clusters).cumsum()[:-1]):
        offered = cluster[is_offered[cluster]]
        if count := min(LOOKALIKES, len(offered)):
            compared = vectors[offered].T
            for rows in np.array_split(cluster, -(-len(cluster) // _ROWS_AT_ONCE)):
                distances = np.where(rows[:, None] == offered, np.inf, -vectors[rows] @ compared)
                found[rows, :count] = offered[np.argpartition(distances, count - 1)[:, :count]]
    return found
