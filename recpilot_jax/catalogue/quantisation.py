"""Residual k-means, which turns each vector into a short sequence of codes, coarsest first."""

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import sparse

Vectors = Float[np.ndarray, "items width"]
Codebook = Float[np.ndarray, "codes width"]
Codes = Int[np.ndarray, "items levels"]

LARGEST_CODEBOOK, MOST_LEVELS = 256, 8
UNIQUE_SHARE = 0.99
"""Quantisation levels are added until this share of distinct vectors have unique codes."""
ITERATIONS, SAMPLES_FOR_A_CODE = 12, 64
_CHUNK = 4096
"""The number of vectors whose distances are computed at once, to stay in the CPU's cache."""


def codebook_size(items: int) -> int:
    """Returns the least power of two whose square is at least `items`, from 2 to 256."""
    return int(np.clip(2 ** np.ceil(np.log2(max(items, 1)) / 2), 2, LARGEST_CODEBOOK))


def quantise(vectors: Vectors) -> Codes:
    """Returns each vector's residual k-means codes, one for each level of quantisation.

    Equal vectors get equal codes, and the codes do not depend on the order of the vectors.
    """
    residuals, rows = distinct(vectors.astype(np.float32, copy=False))
    size, random = codebook_size(len(vectors)), np.random.default_rng(0)
    levels: list[Int[np.ndarray, "distinct"]] = []
    prefix = np.zeros(len(residuals), np.int64)
    is_shared = np.ones(len(residuals), bool)
    while len(levels) < MOST_LEVELS:
        # Fit only to the vectors that still collide, since the level exists to separate them.
        codebook = k_means(residuals[is_shared], size, random)
        levels.append(codes := nearest_codes(residuals, codebook))
        residuals -= codebook[codes]
        _, prefix, group_sizes = np.unique(
            prefix * size + codes, return_inverse=True, return_counts=True
        )
        is_shared = group_sizes[prefix] > 1
        if 1 - is_shared.mean() >= UNIQUE_SHARE:
            break
        residuals[is_shared] = _differences(residuals[is_shared], prefix[is_shared])
        residuals /= np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1e-12)
    return np.stack(levels, 1)[rows]


def _differences(residuals: Vectors, prefix: Int[np.ndarray, "items"]) -> Vectors:
    """Centres each residual on the mean of the residuals with the same code prefix.

    Near duplicates share almost all of their residual, which would otherwise send them to the same
    code at every level.
    """
    return residuals - _means(residuals, prefix, prefix.max() + 1)[prefix]


def k_means(vectors: Vectors, size: int, random: np.random.Generator) -> Codebook:
    """Fits at most `size` centroids to a sample of the vectors, by Lloyd's algorithm.

    Semantic ids are recomputed whenever an export is loaded, so this must keep its results. SciPy's
    `kmeans2` rounds differently, which changes most ids of a large catalogue, and is no faster.
    """
    sample = vectors[random.permutation(len(vectors))[: size * SAMPLES_FOR_A_CODE]]
    codebook = sample[:size].copy()
    for _ in range(ITERATIONS):
        codes = nearest_codes(sample, codebook)
        used = np.unique(codes)
        codebook[used] = _means(sample, codes, len(codebook))[used]
    return codebook


def _means(vectors: Vectors, groups: Int[np.ndarray, "items"], count: int) -> Codebook:
    """Returns the mean vector of each of `count` groups. An empty group's is zero."""
    weights = (1 / np.bincount(groups)[groups]).astype(np.float32)
    places = groups, np.arange(len(groups))
    return sparse.csr_array((weights, places), (count, len(groups))) @ vectors


def nearest_codes(vectors: Vectors, codebook: Codebook) -> Int[np.ndarray, "items"]:
    """Returns the row of the codebook that is nearest to each vector, by Euclidean distance."""
    halves = (codebook**2).sum(1) / 2
    chunks = (vectors[first : first + _CHUNK] for first in range(0, len(vectors), _CHUNK))
    return np.concatenate([(chunk @ codebook.T - halves).argmax(1) for chunk in chunks])


def distinct(
    table: Shaped[np.ndarray, "items width"],
) -> tuple[Shaped[np.ndarray, "distinct width"], Int[np.ndarray, "items"]]:
    """Returns a matrix's sorted unique rows and the inverse indices, as `np.unique` would."""
    table = np.ascontiguousarray(table)
    # Sorting rows as bytes is several times quicker than `np.unique` along an axis.
    as_bytes = table.view(f"V{table.itemsize * table.shape[1]}")[:, 0]
    _, firsts, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    return table[firsts], places
