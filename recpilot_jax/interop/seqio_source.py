"""Reads training batches from a custom SeqIO Task or Mixture that uses this package's token ids."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from recpilot_jax.data.batches import SESSION_ITEMS
from recpilot_jax.data.timeline import Rows
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.interop.examples import HISTORY
from recpilot_jax.policy.batch import Batch, History, rows_of
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import EOS, PAD

seqio = import_extra("seqio", "seqio")
tf = import_extra("tensorflow", "seqio")
tf.config.set_visible_devices([], "GPU")  # The GPU's memory is left to JAX.

LOOK_AHEAD = 10_000
"""A SeqIO Task is refused if no target among this many of its examples ends in a purchase."""


class TaskLoader(NamedTuple):
    """Loads training batches from a SeqIO Task. To resume, it rereads and skips earlier examples.

    It does not split users into cross-validation folds: every batch is in fold 0.
    """

    name: str
    spec: PolicySpec
    browsing: bool
    rows: int
    seed: int

    def batches(self, start: int, folds: int, places: Rows) -> Iterator[Batch]:
        return (rows_of(batch, places) for batch in _whole_batches(*self, start))


def _whole_batches(
    name: str, spec: PolicySpec, browsing: bool, batch_size: int, seed: int, start: int
) -> Iterator[Batch]:
    require(
        name in {*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()},
        f"No SeqIO Task or Mixture is named {name!r}. Import the module that registers it, "
        "as in --gin_bindings='import my_tasks'.",
    )
    task, config = seqio.get_mixture_or_task(name), spec.config
    lengths = dict.fromkeys(
        HISTORY if spec.traits.rare_items else HISTORY[:1], config.history_length
    )
    lengths["targets"] = config.session_length
    missing = sorted(lengths.keys() - task.output_features.keys())
    require(
        not missing,
        f"{name} lacks the features {', '.join(missing)}. With models/paper.gin, inputs and "
        "targets are enough.",
    )
    if {"session_items", "bought"} <= task.output_features.keys():
        lengths |= {"session_items": SESSION_ITEMS, "bought": SESSION_ITEMS}

    # Cutting a target would cut off its purchase, so one token more is read, to be refused.
    limits = dict.fromkeys(task.output_features) | {"targets": config.session_length + 1}

    def examples() -> Any:
        # A cache would freeze the first epoch's order, and breaks if it is left half read.
        return task.get_dataset(
            limits, split="train", shuffle=True, seed=seed, num_epochs=None, try_in_mem_cache=False
        )

    try:
        buying = examples().map(_ends_in_eos)
        require(
            any(buying.take(LOOK_AHEAD).as_numpy_iterator()),
            f"{name} has no target that ends in a purchase and EOS (token {EOS}).",
        )
        stream = examples()
        if not browsing:
            stream = stream.filter(_ends_in_eos)
        stream = stream.map(lambda example: {feature: example[feature] for feature in lengths})
        rows = stream.skip(start * batch_size).as_numpy_iterator()
        while True:
            yield _batch([next(rows) for _ in range(batch_size)], lengths, spec, name)
    except StopIteration as error:
        raise RecPilotError(
            f"{name} ran out of examples, though it was asked to repeat."
        ) from error
    except (ValueError, tf.errors.OpError) as error:
        raise RecPilotError(f"Cannot read the train split of {name}: {str(error)[:600]}") from error


def _ends_in_eos(example: dict[str, Any]) -> Any:
    return tf.reduce_any(example["targets"] == EOS)


def _batch(
    rows: list[dict[str, np.ndarray]], lengths: dict[str, int], spec: PolicySpec, name: str
) -> Batch:
    columns = {feature: np.zeros((len(rows), n), np.int32) for feature, n in lengths.items()}
    for number, row in enumerate(rows):
        require(
            len(row["targets"]) <= lengths["targets"],
            f"{name} has a target longer than PolicyConfig.session_length ({lengths['targets']}).",
        )
        for feature, length in lengths.items():
            values = row[feature][-length:] if feature in HISTORY else row[feature][:length]
            columns[feature][number, : len(values)] = values

    inputs, target = columns["inputs"], columns["targets"]
    size = 2**31 if spec.traits.rare_items else spec.tokens.size  # Rare items lie past the table.
    for feature, limit in (
        ("inputs", size),
        ("targets", size),
        ("session_items", size),
        ("input_actions", spec.tokens.num_actions),
    ):
        values = columns.get(feature, np.zeros(1))
        require(
            0 <= values.min() <= values.max() < limit,
            f"{name} has {feature} outside 0 to {limit - 1}. They must be tokens of the data "
            "given as --data.",
        )
    is_legal, is_bought = map(np.asarray, _parse(spec.grammar, target))
    is_legal = is_legal & (
        (target < spec.tokens.size) | (target[..., None] == inputs[:, None]).any(-1)
    )
    require(
        bool(is_legal.all()),
        f"{name} has the target {target[is_legal.all(-1).argmin()].tolist()}, which the policy "
        "cannot write. A target is action runs, and one with EOS ends in a purchase.",
    )
    history = History(*(columns.get(feature, np.zeros_like(inputs)) for feature in HISTORY))
    items = columns.get("session_items", np.where(target >= spec.tokens.first_item, target, PAD))
    return Batch(history, target, items, columns.get("bought", is_bought) > 0)


@jax.jit(static_argnums=0)
def _parse(grammar: Grammar, target: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns two masks over target sessions' tokens: valid at its position, and a bought item."""
    allowed, is_item = grammar.in_training(target), target >= grammar.tokens.first_item
    special = allowed.specials & (target[..., None] == np.arange(grammar.tokens.first_item))
    is_bought = is_item & (grammar.runs(target) == grammar.tokens.purchase)
    return special.any(-1) | (is_item & allowed.items), is_bought
