"""Semantic ids: items' residual k-means codes, written as tokens such as `<a_7><b_0><c_31>`."""

import dataclasses
import functools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from recpilot_jax.catalogue.quantisation import Codes, Vectors, codebook_size, distinct, quantise

VERSION = 1
"""The format version of the table of semantic ids."""


@dataclasses.dataclass(frozen=True)
class Uniqueness:
    """Statistics on how many semantic ids are unique before a suffix resolves collisions."""

    items: int
    levels: int
    codebook_size: int
    own_id: float
    """The share of the items whose codes no other item has."""
    own_vector: float
    """The share of items with a unique embedding, which bounds the share with unique codes."""

    def __str__(self) -> str:
        said = (
            f"Levels: {self.levels}, of {self.codebook_size} codes each. "
            f"Items with a semantic id of their own: {self.own_id:.1%}."
        )
        if self.own_id < 1:
            said += " A suffix tells the others apart."
        if self.own_vector < 1:
            said += f" Items with the same vector as another: {1 - self.own_vector:.1%}."
        return said


class SemanticIds:
    """The semantic ids of some items, made from a vector for each."""

    def __init__(self, items: Sequence[str], vectors: Vectors) -> None:
        self.items = list(items)
        self.codes: Codes = quantise(vectors)
        by_codes, by_vector = distinct(self.codes)[1], distinct(vectors)[1]
        self.suffixes = _ranks_within(by_codes)
        self.uniqueness = Uniqueness(
            len(self.items),
            self.codes.shape[1],
            codebook_size(len(self.items)),
            _share_alone(by_codes),
            _share_alone(by_vector),
        )

    @functools.cached_property
    def texts(self) -> list[str]:
        """Each item's semantic id as text, made unique by a suffix where codes collide."""
        return list(map(as_text, self.codes.tolist(), self.suffixes.tolist()))

    def columns(self) -> dict[str, list[Any]]:
        """Returns the table of semantic ids, as a list of values for each column."""
        return {
            "item": self.items,
            "semantic_id": self.texts,
            "codes": self.codes.tolist(),
            "suffix": self.suffixes.tolist(),
            "version": [VERSION] * len(self.items),
        }


def as_text(codes: Sequence[int], suffix: int = 0) -> str:
    """Formats codes as `<a_7><b_0>`, where a letter names the level and `z` marks a suffix."""
    tokens = [f"<{string.ascii_lowercase[level]}_{code}>" for level, code in enumerate(codes)]
    return "".join(tokens) + (f"<z_{suffix}>" if suffix else "")


def _share_alone(groups: Int[np.ndarray, "items"]) -> float:
    return float((np.bincount(groups) == 1).sum() / len(groups))


def _ranks_within(groups: Int[np.ndarray, "items"]) -> Int[np.ndarray, "items"]:
    """Numbers the members of each group from 0, in the order given."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty_like(groups)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
