"""Reads an exported model of the RecPilot paper's network, a plain T5 that other libraries run."""

import numpy as np

from recpilot_jax.errors import require
from recpilot_jax.interop.vocabulary import to_words
from recpilot_jax.model.bundle import read_model
from recpilot_jax.model.card import Card
from recpilot_jax.storage.paths import Location


def read_plain_t5(folder: Location) -> tuple[Card, list[str], dict[str, np.ndarray]]:
    """Returns an exported T5's settings, a word for each of its tokens, and its flat weights."""
    card, item_ids, weights, *_ = read_model(folder)
    require(
        card.policy.network == "paper",
        f"{folder} holds the {card.policy.network} network, which is not a plain T5. "
        "Train with --gin_file=models/paper.gin.",
    )
    return card, to_words(card.actions, item_ids), weights
