"""A run's initial weights, which are computed once and stored in its folder."""

import json
from typing import NamedTuple

import jax
import numpy as np
import safetensors
from jaxtyping import Float

from recpilot_jax.catalogue.initial_embeddings import FoldCounts
from recpilot_jax.catalogue.text import PieceRegression
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import RecPilotError, require_version
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.model.artefact import flatten
from recpilot_jax.model.bundle import TABLE, load_arrays, save_arrays
from recpilot_jax.model.learnt import Learnt
from recpilot_jax.policy.item_rows import POPULARITY, ItemRows
from recpilot_jax.policy.tokens import UNKNOWN
from recpilot_jax.run.background import started
from recpilot_jax.run.folder import Run
from recpilot_jax.run.setup.catalogue_text import of_vocabulary
from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location

VERSION = 1
INITIAL_WEIGHTS_FILE = "start.safetensors"
FOLDS = 5
ATTRIBUTES = "attributes/embedding"
_STORED_NAMES = (
    "shifts",
    "carried_ids",
    "carried_rows",
    "attribute_bags",
    "learnt",
    "learnt_until",
)
"""The keys in `start.safetensors` of the fields of `InitialWeights` other than the weights."""


class InitialWeights(NamedTuple):
    """A run's initial weights and the per-item arrays made with them, as in `start.safetensors`."""

    weights: dict[str, np.ndarray]
    offsets: Float[np.ndarray, "folds V E"]
    """For each fold of users, the offset that removes its events from the initial item table."""
    carried_ids: list[str]
    """Items of a warm start's model that this run's vocabulary lacks. They are still exported."""
    carried_rows: ItemRows
    attribute_bags: Float[np.ndarray, "V 2K"] | None = None
    """For each token, its attribute embeddings' indices and then weights, if the run has any."""
    learnt: Learnt = Learnt()
    """The purchases that a warm start's model was trained on."""

    @property
    def attribute_values(self) -> int:
        return len(self.weights.get(ATTRIBUTES, ()))

    def write(self, folder: Location) -> None:
        ids = np.frombuffer(json.dumps(self.carried_ids).encode(), np.uint8)
        purchases, until = self.learnt
        learnt = purchases, None if until is None else np.array([until])
        others = self.offsets, ids, self.carried_rows, self.attribute_bags, *learnt
        fields = zip(_STORED_NAMES, others, strict=True)
        arrays = {name: values for name, values in fields if values is not None}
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
        require_version(path, version, VERSION)
        offsets, ids, rows = map(arrays.pop, _STORED_NAMES[:3])
        bags, purchases, until = (arrays.pop(name, None) for name in _STORED_NAMES[3:])
        learnt = Learnt(purchases, None if until is None else int(until[0]))
        return InitialWeights(arrays, offsets, json.loads(ids.tobytes()), rows, bags, learnt)


def make_initial_weights(run: Run) -> InitialWeights:
    """Makes initial weights with no warm start, counting item co-occurrences in another thread."""
    dataset, spec, config, hyper = run.dataset, run.spec, run.config, run.config.policy.hyper
    folds, width = _fold_count(dataset), spec.config.table_width
    is_counted = spec.traits.item_statistics
    counting = started(lambda: FoldCounts(dataset, folds, width, hyper)) if is_counted else None
    text = run.text.of(dataset, spec.traits)
    with jax.default_device(jax.local_devices(backend="cpu")[0]):  # A chip may not hold the table.
        weights = flatten(quick_jit(spec.init, "cpu", is_brief=True)(jax.random.key(config.seed)))
    table, first_item = weights[TABLE].copy(), spec.tokens.first_item
    offsets, bags = np.zeros((0, *table.shape), np.float16), None
    if counting:
        counted, regression = counting.result(), text.regression if text else None
        if run.has_counts and (vectors := run.counted.vectors) is not None:
            regression = PieceRegression.with_vectors(vectors[first_item : len(table)], regression)
        rows = counted.embeddings(regression)
        if config.seqio_task or folds == 1:  # With no folds, only popularity is safe to count.
            rows[:, :POPULARITY], folds = 0, 0
        table[first_item:], table[UNKNOWN] = rows, 0
        table[UNKNOWN, POPULARITY] = rows[:, POPULARITY].min()
        offsets = np.zeros((folds, *table.shape), np.float16)
        for fold, offset in enumerate(offsets):
            offset[first_item:] = counted.embeddings(regression, fold) - rows
    if spec.features:
        weights |= spec.network.for_seen_features(weights, _seen_features(dataset), config.seed)
    if text and text.codes.size:
        bags = text.codes.bags(of_vocabulary(text.listed, dataset))
        bags = np.pad(bags, ((first_item, 0), (0, 0)))
        weights[ATTRIBUTES] = np.zeros((text.codes.size, width), np.float32)
    return InitialWeights(weights | {TABLE: table}, offsets, [], table[:0], bags)


def _seen_features(dataset: Dataset) -> Float[np.ndarray, "steps C"]:
    stream = dataset.clickstream
    return stream.features[dataset.role[stream.session] == Role.TRAIN]


def _fold_count(dataset: Dataset) -> int:
    """Returns how many folds to split users into: fewer on a tiny log, as each needs a purchase."""
    buying = dataset.training_sessions(browsing=False)
    return max(n for n in range(1, FOLDS + 1) if all(map(len, dataset.by_fold(buying, n))))
