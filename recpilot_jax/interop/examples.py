"""Turns prepared sessions into unpadded (history, next session) examples for TFDS and SeqIO."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from recpilot_jax.data.batches import BLOCK, Examples
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.networks.registry import default_network
from recpilot_jax.policy.tokens import PAD

HISTORY = ("inputs", "input_actions", "input_repeats", "input_ages")
FEATURES = (*HISTORY, "targets", "session_items", "bought")

Example = dict[str, np.ndarray]


def splits(dataset: Dataset, browsing: bool) -> dict[str, Rows]:
    """Returns each split's session indices. Held-out ones must buy an in-vocabulary item.

    `browsing` says whether training includes sessions with no purchase.
    """
    found = {"train": dataset.training_sessions(browsing=browsing)}
    for role in (Role.VALIDATION, Role.TEST):
        sessions = dataset.sessions(role)
        found[role.name.lower()] = sessions[dataset.buys[sessions]]
    return {name: sessions for name, sessions in found.items() if len(sessions)}


def for_single_examples(config: PolicyConfig) -> PolicyConfig:
    """Returns `config` with a network that takes single examples, if its own needs packed ones."""
    return (
        dataclasses.replace(config, network=default_network(True))
        if config.traits.packed
        else config
    )


def item_ids(dataset: Dataset, config: PolicyConfig) -> list[str]:
    """Returns the ids of all the items that can occur in the TFDS or SeqIO examples."""
    return dataset.item_ids[: None if config.traits.rare_items else dataset.tokens.num_items]


def examples(dataset: Dataset, config: PolicyConfig, sessions: Rows) -> Iterator[Example]:
    maker = Examples(dataset, config, sessions)
    for first in range(0, len(sessions), BLOCK):
        history, target, items, bought = maker.batch(sessions[first : first + BLOCK])
        columns = [np.asarray(x, np.int32) for x in (*history, target, items, bought)]
        present = [np.asarray(x != PAD) for x in (*[history.tokens] * 4, target, items, items)]
        for row in range(len(target)):
            values = (x[row, kept[row]] for x, kept in zip(columns, present, strict=True))
            yield dict(zip(FEATURES, values, strict=True))
