"""Where a run's weights start. It is worked out once, and kept in the run folder."""

import json
from typing import NamedTuple

import jax
import numpy as np
import safetensors
from jaxtyping import Float

from recpilot_jax.catalogue.initial_embeddings import initial_embeddings
from recpilot_jax.catalogue.text import PieceRegression, Pieces, item_text
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.artefact import flatten
from recpilot_jax.model.bundle import TABLE, Model, load_arrays, save_arrays
from recpilot_jax.policy.item_rows import DIRECTION, POPULARITY, STATISTICS, ItemRows
from recpilot_jax.policy.network import PolicySpec
from recpilot_jax.policy.tokens import UNKNOWN
from recpilot_jax.run.config import RunConfig
from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location

VERSION = 1
INITIAL_WEIGHTS_FILE = "start.safetensors"
FOLDS = 5
_STORED_NAMES = ("shifts", "carried_ids", "carried_rows")
"""The file's keys for the fields of `InitialWeights` that follow the weights."""


class InitialWeights(NamedTuple):
    weights: dict[str, np.ndarray]
    offsets: Float[np.ndarray, "folds V E"]
    """What to add to the table while training on each fold. There may be none."""
    carried_ids: list[str]
    """Items of an earlier model that this run's vocabulary lacks. The export keeps them."""
    carried_rows: ItemRows

    def write(self, folder: Location) -> None:
        ids = np.frombuffer(json.dumps(self.carried_ids).encode(), np.uint8)
        arrays = dict(zip(_STORED_NAMES, (self.offsets, ids, self.carried_rows), strict=True))
        with replacing(folder / INITIAL_WEIGHTS_FILE) as draft:
            save_arrays(draft, self.weights | arrays | {"version": np.array([VERSION])})

    @staticmethod
    def read(folder: Location) -> "InitialWeights":
        path = folder / INITIAL_WEIGHTS_FILE
        try:
            arrays = load_arrays(path)
        except safetensors.SafetensorError as error:
            raise RecPilotError(f"{path} is damaged: {error}") from error
        (version,) = arrays.pop("version")
        unknown = f"{path} has format version {version}; this release reads {VERSION}."
        require(version == VERSION, unknown)
        offsets, ids, rows = map(arrays.pop, _STORED_NAMES)
        return InitialWeights(arrays, offsets, json.loads(ids.tobytes()), rows)


class CatalogueText(NamedTuple):
    texts: dict[str, str]
    pieces: Pieces
    regression: PieceRegression
    """Over the vocabulary."""


def catalogue_text(dataset: Dataset, spec: PolicySpec) -> CatalogueText | None:
    listed = dataset.catalogue() if spec.config.copy_head else {}
    texts = {item: item_text(fields) for item, fields in listed.items()}
    own = [texts.get(item, "") for item in dataset.item_ids[: dataset.tokens.num_items]]
    if not any(own):
        return None
    pieces = Pieces.learn(list(filter(None, texts.values())))
    return CatalogueText(texts, pieces, PieceRegression(pieces.bags(own)))


def make_initial_weights(
    dataset: Dataset, spec: PolicySpec, config: RunConfig, earlier: Model | None
) -> InitialWeights:
    with jax.default_device(jax.local_devices(backend="cpu")[0]):  # A chip may not hold the table.
        weights = flatten(jax.jit(spec.init)(jax.random.key(config.seed)))
    table, first_item = weights[TABLE].copy(), spec.tokens.first_item
    start = InitialWeights(
        weights | {TABLE: table}, np.zeros((0, *table.shape), np.float16), [], table[:0]
    )
    if spec.config.copy_head:
        text = catalogue_text(dataset, spec)
        folds = _fold_count(dataset)
        rows, without = initial_embeddings(
            dataset, folds, spec.config.width, text.regression if text else None
        )
        if config.seqio_task or folds == 1:  # With no folds, only popularity is safe to count.
            rows[:, :POPULARITY], folds = 0, 0
        table[first_item:], table[UNKNOWN] = rows, 0
        table[UNKNOWN, POPULARITY] = rows[:, POPULARITY].min()
        offsets = np.zeros((folds, *table.shape), np.float16)
        for offset, others in zip(offsets, without, strict=False):
            offset[first_item:] = others - rows
        start = start._replace(offsets=offsets)
    return _carry_on(start, earlier, dataset) if earlier else start


def _fold_count(dataset: Dataset) -> int:
    """Returns the number of folds. Each needs a purchase, which a tiny log may not have."""
    buying = dataset.training_sessions(browsing=False)
    return max(n for n in range(1, FOLDS + 1) if all(map(len, dataset.by_fold(buying, n))))


def _carry_on(start: InitialWeights, earlier: Model, dataset: Dataset) -> InitialWeights:
    """Returns the earlier weights, with today's statistics and rows for the items they lack.

    A row that came from text alone is not carried on: today's events or text make a better one.
    """
    first_item, vocabulary = dataset.tokens.first_item, dataset.item_ids[: dataset.tokens.num_items]
    trained = earlier.card.num_items - earlier.card.described_items
    old_ids, old = earlier.item_ids[:trained], earlier.weights[TABLE]
    tokens = {item: first_item + number for number, item in enumerate(old_ids)}
    source = np.array([*range(first_item), *(tokens.pop(item, -1) for item in vocabulary)])
    shared = np.flatnonzero(source >= first_item)
    require(len(shared) > 0, "--init_from names a model that has none of this log's items.")

    table, offsets, carried = start.weights[TABLE], start.offsets, old[list(tokens.values())]
    statistics = table[first_item:, -STATISTICS:].copy()
    if earlier.card.policy.copy_head:
        # Today's directions have axes of their own, so they are turned onto the earlier model's.
        left, _, right = np.linalg.svd(table[shared, DIRECTION].T @ old[source[shared], DIRECTION])
        for rows in (table, *offsets):
            rows[:, DIRECTION] = rows[:, DIRECTION] @ (left @ right)
    table[source >= 0] = old[source[source >= 0]]
    if earlier.card.policy.copy_head:
        table[first_item:, -STATISTICS:] = statistics
        carried[:, POPULARITY] = statistics[:, POPULARITY].min()
    return InitialWeights(earlier.weights | {TABLE: table}, offsets, list(tokens), carried)
