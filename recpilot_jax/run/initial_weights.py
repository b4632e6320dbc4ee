"""Where a run's weights start. It is worked out once, and kept in the run folder."""

import json
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import safetensors
from jaxtyping import Float

from recpilot_jax.catalogue.attribute_codes import AttributeCodes, Described
from recpilot_jax.catalogue.initial_embeddings import Counted
from recpilot_jax.catalogue.text import PieceRegression, Pieces, described_bags, item_text
from recpilot_jax.data.reading.catalogue import Fields
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.model.artefact import flatten
from recpilot_jax.model.bundle import TABLE, Model, load_arrays, save_arrays
from recpilot_jax.model.learnt import Learnt
from recpilot_jax.policy.batch import FEATURE_ROWS
from recpilot_jax.policy.causal import FEATURE_GAIN
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.followers import FOLLOWERS
from recpilot_jax.policy.item_rows import DIRECTION, POPULARITY, STATISTICS, ItemRows
from recpilot_jax.policy.network import PolicySpec
from recpilot_jax.policy.steering import REWARD_VALUES, STEERING
from recpilot_jax.policy.tokens import UNKNOWN
from recpilot_jax.run.background import started
from recpilot_jax.run.config import RunConfig
from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location

VERSION = 1
INITIAL_WEIGHTS_FILE = "start.safetensors"
FOLDS = 5
ATTRIBUTES, CONTEXT = "attributes/embedding", "causal/context/embedding"
_STORED_NAMES = (
    "shifts",
    "carried_ids",
    "carried_rows",
    "attribute_bags",
    "learnt",
    "learnt_until",
)
"""The file's keys for what `InitialWeights` holds besides the weights."""


class Earlier(NamedTuple):
    """The trained weights that a run carries on, with the ids of their table's items."""

    weights: dict[str, np.ndarray]
    item_ids: list[str]
    learnt: Learnt

    @staticmethod
    def of(model: Model, learnt: Learnt) -> "Earlier":
        """Leaves out rows that came from text alone: today's events or text make better ones."""
        trained = model.card.num_items - model.card.described_items
        beside = FOLLOWERS, STEERING, REWARD_VALUES
        weights = {name: x for name, x in model.weights.items() if not name.startswith(beside)}
        return Earlier(weights, model.item_ids[:trained], learnt)


class InitialWeights(NamedTuple):
    weights: dict[str, np.ndarray]
    offsets: Float[np.ndarray, "folds V E"]
    """What to add to the table while training on each fold. There may be none."""
    carried_ids: list[str]
    """Items of an earlier model that this run's vocabulary lacks. The export keeps them."""
    carried_rows: ItemRows
    attribute_bags: Float[np.ndarray, "V 2K"] | None = None
    """Each token's attribute embeddings and their weights, if the run trains any."""
    learnt: Learnt = Learnt()
    """What an earlier model was trained on."""

    @property
    def attribute_values(self) -> int:
        return len(self.weights.get(ATTRIBUTES, ()))

    def as_earlier(self, dataset: Dataset) -> Earlier:
        """Returns the model that this start carried on, whose own folder may be gone."""
        weights = {name: values for name, values in self.weights.items() if name != ATTRIBUTES}
        weights[TABLE] = np.concatenate([weights[TABLE], self.carried_rows])
        ids = dataset.item_ids[: dataset.tokens.num_items] + self.carried_ids
        return Earlier(weights, ids, self.learnt)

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
        unknown = f"{path} has format version {version}; this release reads {VERSION}."
        require(version == VERSION, unknown)
        offsets, ids, rows = map(arrays.pop, _STORED_NAMES[:3])
        bags, purchases, until = (arrays.pop(name, None) for name in _STORED_NAMES[3:])
        learnt = Learnt(purchases, None if until is None else int(until[0]))
        return InitialWeights(arrays, offsets, json.loads(ids.tobytes()), rows, bags, learnt)


class CatalogueText(NamedTuple):
    """A catalogue, made ready for the regression from an item's description to its row."""

    listed: Fields
    pieces: Pieces
    codes: AttributeCodes
    """The attributes of the vocabulary's items. Only the causal network has any."""
    regression: PieceRegression
    """Over the vocabulary."""


def catalogue_text(dataset: Dataset, spec: PolicySpec) -> CatalogueText | None:
    listed = dataset.catalogue() if spec.config.copy_head else {}
    own = _of_vocabulary(listed, dataset)
    if not any(map(item_text, own)):
        return None
    pieces = Pieces.learn(list(filter(None, map(item_text, listed.values()))))
    codes = AttributeCodes.learn(own if spec.config.causal else [])
    regression = PieceRegression(described_bags(pieces, codes.only_numbers(), own))
    return CatalogueText(listed, pieces, codes, regression)


def _of_vocabulary(listed: Fields, dataset: Dataset) -> list[Described]:
    return [listed.get(item, {}) for item in dataset.item_ids[: dataset.tokens.num_items]]


def make_initial_weights(
    dataset: Dataset,
    spec: PolicySpec,
    config: RunConfig,
    read_text: Callable[[], CatalogueText | None],
    earlier: Earlier | None,
) -> InitialWeights:
    """Makes a run's first weights. It counts the log while it reads the catalogue's text."""
    folds, width = _fold_count(dataset), spec.config.width
    counting = started(lambda: Counted(dataset, folds, width)) if spec.config.copy_head else None
    text = read_text()
    with jax.default_device(jax.local_devices(backend="cpu")[0]):  # A chip may not hold the table.
        init = quick_jit(spec.init, "cpu")
        weights = flatten(init(jax.random.key(config.seed)))
    table, first_item = weights[TABLE].copy(), spec.tokens.first_item
    start = InitialWeights(
        weights | {TABLE: table}, np.zeros((0, *table.shape), np.float16), [], table[:0]
    )
    if counting:
        counted, regression = counting.result(), text.regression if text else None
        rows = counted.embeddings(regression)
        if config.seqio_task or folds == 1:  # With no folds, only popularity is safe to count.
            rows[:, :POPULARITY], folds = 0, 0
        table[first_item:], table[UNKNOWN] = rows, 0
        table[UNKNOWN, POPULARITY] = rows[:, POPULARITY].min()
        offsets = np.zeros((folds, *table.shape), np.float16)
        for fold, offset in enumerate(offsets):
            offset[first_item:] = counted.embeddings(regression, fold) - rows
        start = start._replace(offsets=offsets)
    if dataset.format.features:
        start.weights[CONTEXT] = _with_seen_features(weights[CONTEXT], dataset, config.seed)
    if earlier:
        start = _carry_on(start, earlier, dataset, spec.config)
    if text and text.codes.size:
        bags = text.codes.bags(_of_vocabulary(text.listed, dataset))
        start.weights[ATTRIBUTES] = np.zeros((text.codes.size, spec.config.width), np.float32)
        start = start._replace(attribute_bags=np.pad(bags, ((first_item, 0), (0, 0))))
    return start


def _with_seen_features(
    context: Float[np.ndarray, "rows E"], dataset: Dataset, seed: int
) -> Float[np.ndarray, "rows E"]:
    """Gives a random embedding to each feature value of the training steps.

    The encoder's states then tell the values apart from the first step. A value that training never
    sees stays at zero, and so reads as unknown.
    """
    stream, context = dataset.clickstream, context.copy()
    places = stream.features[dataset.role[stream.session] == Role.TRAIN]
    tables = context[-places.shape[1] * FEATURE_ROWS :].reshape(places.shape[1], FEATURE_ROWS, -1)
    random = np.random.default_rng(seed)
    for table, own in zip(tables, places.T, strict=True):
        rows = np.unique([rounded(own[own > 0]) for rounded in (np.floor, np.ceil)]).astype(int)
        table[rows] = random.normal(0, 1 / FEATURE_GAIN, (len(rows), table.shape[1]))
    return context


def _fold_count(dataset: Dataset) -> int:
    """Returns the number of folds. Each needs a purchase, which a tiny log may not have."""
    buying = dataset.training_sessions(browsing=False)
    return max(n for n in range(1, FOLDS + 1) if all(map(len, dataset.by_fold(buying, n))))


def _carry_on(
    start: InitialWeights, earlier: Earlier, dataset: Dataset, policy: PolicyConfig
) -> InitialWeights:
    """Returns the earlier weights, with today's statistics and rows for the items they lack."""
    first_item, vocabulary = dataset.tokens.first_item, dataset.item_ids[: dataset.tokens.num_items]
    old_ids, old = earlier.item_ids, earlier.weights[TABLE]
    tokens = {item: first_item + number for number, item in enumerate(old_ids)}
    source = np.array([*range(first_item), *(tokens.pop(item, -1) for item in vocabulary)])
    shared = np.flatnonzero(source >= first_item)
    require(len(shared) > 0, "--init_from names a model that has none of this log's items.")

    table, offsets, carried = start.weights[TABLE], start.offsets, old[list(tokens.values())]
    statistics = table[first_item:, -STATISTICS:].copy()
    if policy.copy_head:
        # Today's directions have axes of their own, so they are turned onto the earlier model's.
        left, agreement, right = np.linalg.svd(
            table[shared, DIRECTION].T @ old[source[shared], DIRECTION]
        )
        turn = left @ right
        if policy.causal:  # Its training shrank the counted directions, so today's shrink too.
            turn *= agreement.sum() / max(np.square(table[shared, DIRECTION]).sum(), 1e-6)
        for rows in (table, *offsets):
            rows[:, DIRECTION] = rows[:, DIRECTION] @ turn
    table[source >= 0] = old[source[source >= 0]]
    if policy.copy_head:
        table[first_item:, -STATISTICS:] = statistics
        carried[:, POPULARITY] = statistics[:, POPULARITY].min()
    return InitialWeights(
        earlier.weights | {TABLE: table}, offsets, list(tokens), carried, learnt=earlier.learnt
    )
