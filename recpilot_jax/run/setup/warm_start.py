"""A warm start: a run's initial weights taken from an earlier export, as `--init_from` asks."""

from typing import NamedTuple

import numpy as np
from flax import traverse_util

from recpilot_jax.data.id_match import KnownIds
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import require
from recpilot_jax.model.bundle import TABLE, Model, read_model
from recpilot_jax.model.learnt import Learnt, read_learnt
from recpilot_jax.policy.count_tables import COUNTS
from recpilot_jax.policy.covisitation import COVISITS
from recpilot_jax.policy.item_rows import DIRECTION, POPULARITY, STATISTICS
from recpilot_jax.policy.steering import REWARD_VALUES, STEERING
from recpilot_jax.run.config import changes
from recpilot_jax.run.folder import Run
from recpilot_jax.run.setup.gin_config import SIZES
from recpilot_jax.run.setup.initial_weights import ATTRIBUTES, InitialWeights
from recpilot_jax.storage.paths import locate


class Earlier(NamedTuple):
    """The trained weights that a warm start begins from, with the ids of their items."""

    weights: dict[str, np.ndarray]
    item_ids: list[str]
    learnt: Learnt
    count_weights: np.ndarray | None = None

    @staticmethod
    def named_by(run: Run, export: str) -> "Earlier":
        """Reads the exported model at `export` for a warm start, and refuses one that does not fit.

        Embeddings that came from item text alone are left out, since the new run makes better ones.
        """
        model, added = read_model(locate(export)), (f"{COUNTS}/", COVISITS, STEERING, REWARD_VALUES)
        weights = {name: x for name, x in model.weights.items() if not name.startswith(added)}
        unfit = _differences(model, run) or _other_shapes(weights, run)
        require(not unfit, f"The model {export} cannot warm-start this run: {'; '.join(unfit)}.")
        rows = dict.fromkeys(run.dataset.item_ids, 1)
        KnownIds(dict.fromkeys(model.item_ids), "--init_from").check(rows, "the log", least_known=0)
        trained = model.item_ids[: model.card.trained_items]
        learnt = read_learnt(locate(export), model.card)
        return Earlier(weights, trained, learnt, model.weights.get(f"{COUNTS}/weights"))

    @staticmethod
    def within(start: InitialWeights, dataset: Dataset) -> "Earlier":
        """Recovers a warm start's model from a run's initial weights, as its export may be gone."""
        weights = {name: values for name, values in start.weights.items() if name != ATTRIBUTES}
        weights[TABLE] = np.concatenate([weights[TABLE], start.carried_rows])
        ids = dataset.item_ids[: dataset.tokens.num_items] + start.carried_ids
        return Earlier(weights, ids, start.learnt)


def _differences(model: Model, run: Run) -> list[str]:
    differing, shaping = changes(model.card.policy, run.config.policy), (*SIZES, "network")
    unfit = [text for name, text in differing.items() if name.partition(".")[2] in shaping]
    if model.card.actions != run.dataset.actions:
        unfit.append(f"its actions are {model.card.actions} and this log's {run.dataset.actions}")
    if (features := model.card.format.features) != run.dataset.format.features:
        unfit.append(f"its --features are {', '.join(features) or 'none'}")
    if model.text and "catalogue" not in run.dataset.summary:
        unfit.append("it was trained with a catalogue, so give --items again")
    return unfit


def _other_shapes(weights: dict[str, np.ndarray], run: Run) -> list[str]:
    shapes = traverse_util.flatten_dict(run.spec.shapes(), sep="/")
    pairs = ({(name, x.shape) for name, x in own.items()} for own in (weights, shapes))
    differing = {name for name, _ in set.symmetric_difference(*pairs)} - {TABLE}
    return [f"the weights {name} differ in shape" for name in sorted(differing)[:3]]


def warm_started(start: InitialWeights, earlier: Earlier | None, run: Run) -> InitialWeights:
    """Returns the `earlier` model's weights, with item statistics and new items from `start`."""
    if earlier is None:
        return start
    dataset, traits, old = run.dataset, run.spec.traits, earlier.weights[TABLE]
    first_item, vocabulary = dataset.tokens.first_item, dataset.item_ids[: dataset.tokens.num_items]
    tokens = {item: first_item + number for number, item in enumerate(earlier.item_ids)}
    source = np.array([*range(first_item), *(tokens.pop(item, -1) for item in vocabulary)])
    shared = np.flatnonzero(source >= first_item)
    require(len(shared) > 0, "--init_from names a model that has none of this log's items.")

    table, carried = start.weights[TABLE], old[list(tokens.values())]
    rows = old[source[source >= 0]]
    if traits.item_statistics:
        # Today's counted directions have axes of their own, so they are rotated onto the model's.
        new = table[shared, DIRECTION]
        left, agreement, right = np.linalg.svd(new.T @ old[source[shared], DIRECTION])
        rotation = left @ right
        if traits.packed:  # Packed training shrank the model's directions, so today's shrink too.
            rotation *= agreement.sum() / max(np.square(new).sum(), 1e-6)
        for own in (table, *start.offsets):
            own[:, DIRECTION] = own[:, DIRECTION] @ rotation
        rows[first_item:, -STATISTICS:] = table[shared, -STATISTICS:]
        carried[:, POPULARITY] = table[first_item:, POPULARITY].min()
    table[source >= 0] = rows
    return start._replace(
        weights=start.weights | earlier.weights | {TABLE: table},
        carried_ids=list(tokens),
        carried_rows=carried,
        learnt=earlier.learnt,
    )
