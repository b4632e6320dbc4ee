"""The rules that choose a number, from the data's size and shape, for each setting that is None."""

import math
from typing import Any

import numpy as np

from recpilot_jax.data.packing import PackedLoader, packed_shape, packed_tokens, training_spans
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.learner.config import USUAL_BATCH, GrpoConfig, SupervisedConfig
from recpilot_jax.policy.config import PolicyConfig

MORE_FOR_RANDOM_ROWS = 3
"""Training is this many times as long if item embeddings start at random, and not from counts."""
MOST_GRPO_EPOCHS = 4
FEW_PURCHASES = 2500
"""With fewer training sessions that buy, sessions with no purchase weigh more in the loss."""

# These are for training on single examples.
EXAMPLES_FOR_ROOT_OF_SESSIONS = 280
GRPO_SHARE = 0.125
DENSE_TABLE = {"table_rate": 1.0, "table_decay": 0.0}

# These are for packed training, in which a token is one step of a user.
TOKENS_FOR_ROOT_OF_TOKENS = 4000
MOST_EPOCHS = 8
FEWEST_TOKENS = 500_000
FEWEST_GRPO_EXAMPLES, MOST_GRPO_EXAMPLES = 3200, 9600
GRPO_SCORES_FOR_A_TOKEN = 32
"""GRPO's examples times the catalogue's size are about this many times the supervised tokens."""
LEAST_BROWSING_WEIGHT = 0.05
FULL_TABLE_RATE, USERS_FOR_FULL_RATE = 2.0, 8000
"""The item embeddings' relative learning rate, which falls with fewer users, lest they memorise.

At 5, noise and decay wear away the counted embeddings faster than training replaces them.
"""
TABLE_DECAY_FOR_AN_EPOCH = 60.0
"""At the full learning rate, this decay shrinks counted embeddings by a sixth an epoch."""
RANDOM_TABLE = {"table_rate": 5.0, "table_decay": 0.1}
"""The learning rate factor and decay of random embeddings, tuned on Amazon Beauty's validation."""
VALIDATIONS, LONGEST_INTERVAL, LEAST_PATIENCE = 8, 2000, 6
SCORES_FOR_A_TOKEN = 10_000
"""Scoring this many items for one user costs about as much as training on one token."""
STEPS_FOR_A_VALIDATION = 16
"""The steps between two validations cost at least this many times as much as one validation."""
QUERY_SHARES, MOST_VARIANCE, HISTORIES_TO_MEASURE = (0.25, 0.375, 0.5), 1.1, 512
"""Predicting at only a share of the positions may raise the targets' summed variance by a tenth."""
TOKENS_TO_SAMPLE_QUERIES = 2_000_000
"""A shorter supervised stage predicts at every position, since sampling would save only seconds."""
FULL_BATCH, FEWEST_STEPS = 256, 2000
"""The batch size doubles up to 256 for each accelerator, as long as training has 2,000 steps."""


def largest_batch_sizes(policy: PolicyConfig, accelerators: int) -> tuple[int, int]:
    """Returns the largest supervised and GRPO batch sizes that are chosen for any dataset."""
    least = max(USUAL_BATCH, accelerators)
    return max(least, FULL_BATCH * accelerators * policy.traits.packed), least


def suited_batch_sizes(
    dataset: Dataset, policy: PolicyConfig, accelerators: int
) -> tuple[int, int]:
    """Returns supervised and GRPO batch sizes for the dataset. A GRPO example costs far more."""
    most, least = largest_batch_sizes(policy, accelerators)
    size = least
    while 2 * size <= most:
        shape = packed_shape(dataset, policy, 2 * size)
        if _tokens_to_learn(dataset, policy) < FEWEST_STEPS * shape.rows * shape.length:
            break
        size *= 2
    return size, least


def suited_settings(
    dataset: Dataset,
    policy: PolicyConfig,
    sl: SupervisedConfig,
    grpo: GrpoConfig,
    validation_users: int,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns values of the supervised and the GRPO settings that suit the dataset's size."""
    buying = len(dataset.training_sessions(browsing=False))
    if policy.traits.packed:
        of_sl = _for_packed_rows(dataset, policy, sl, validation_users)
        of_sl["browsing_weight"] = packed_browsing_weight(buying)
        scores = GRPO_SCORES_FOR_A_TOKEN * _tokens_to_learn(dataset, policy)
        for_grpo = max(scores / dataset.tokens.num_items, FEWEST_GRPO_EXAMPLES)
        for_grpo = min(for_grpo, MOST_GRPO_EXAMPLES)
    else:  # More data is worth more steps, but fewer epochs.
        sessions = len(dataset.training_sessions(browsing=sl.browsing_sessions))
        examples = EXAMPLES_FOR_ROOT_OF_SESSIONS * math.sqrt(sessions) * _longer(policy)
        of_sl = DENSE_TABLE | {"steps": _rounded(examples / sl.histories), "patience": 8}
        of_sl |= {"browsing_weight": _scarcity(buying), "validate_every": 250}
        for_grpo = GRPO_SHARE * examples
    of_sl["query_share"] = 1.0
    is_long = policy.traits.counts and _tokens_to_learn(dataset, policy) >= TOKENS_TO_SAMPLE_QUERIES
    if is_long and sl.query_share is None:
        browsing = of_sl["browsing_weight"] if sl.browsing_weight is None else sl.browsing_weight
        of_sl["query_share"] = _query_share(dataset, policy, browsing * sl.browsing_sessions)
    steps = _rounded(min(for_grpo, MOST_GRPO_EPOCHS * buying) / grpo.histories)
    return of_sl, DENSE_TABLE | {"steps": steps * policy.traits.decoder, "validate_every": 100}


def packed_browsing_weight(buying: float) -> float:
    """Returns the weight of sessions with no purchase, given the number of sessions with one."""
    return max(_scarcity(buying) ** 2, LEAST_BROWSING_WEIGHT)


def _scarcity(buying: float) -> float:
    return max(FEW_PURCHASES - buying, 0) / FEW_PURCHASES


def _query_share(dataset: Dataset, policy: PolicyConfig, browsing_weight: float) -> float:
    """Returns the least share of positions whose sampling adds little to the gradient's noise."""
    shape = packed_shape(dataset, policy, HISTORIES_TO_MEASURE)
    loader = PackedLoader(dataset, shape, policy.session_length, browsing_weight, 0)
    query, _, weight = next(loader.batches(0, 1, np.arange(shape.rows))).pairs
    squares = np.zeros((shape.rows, shape.length))
    np.add.at(squares, (np.c_[: shape.rows], query), weight**2)
    sizes = np.sqrt(squares)
    priorities = np.sort(sizes / (1 - np.random.default_rng(0).random(sizes.shape)))[:, ::-1]
    for share in QUERY_SHARES:
        threshold = priorities[:, int(share * shape.length), None]
        if (sizes * np.maximum(sizes, threshold)).sum() <= MOST_VARIANCE * squares.sum():
            return share
    return 1.0


def _longer(policy: PolicyConfig) -> int:
    return 1 if policy.traits.item_statistics else MORE_FOR_RANDOM_ROWS


def _tokens_to_learn(dataset: Dataset, policy: PolicyConfig) -> float:
    tokens = packed_tokens(dataset)
    wanted = min(MOST_EPOCHS * tokens, TOKENS_FOR_ROOT_OF_TOKENS * math.sqrt(tokens))
    return max(wanted, tokens, FEWEST_TOKENS) * _longer(policy)


def _for_packed_rows(
    dataset: Dataset, policy: PolicyConfig, sl: SupervisedConfig, validation_users: int
) -> dict[str, Any]:
    """Chooses supervised settings for packed sequences. Even early stopping leaves a full epoch."""
    tokens, shape = packed_tokens(dataset), packed_shape(dataset, policy, sl.histories)
    in_a_step, validations = shape.rows * shape.length, VALIDATIONS * _longer(policy)
    steps = math.ceil(_tokens_to_learn(dataset, policy) / in_a_step / validations) * validations
    ranked = min(len(dataset.sessions(Role.VALIDATION)), validation_users or math.inf)
    as_steps = ranked * dataset.tokens.num_items / SCORES_FOR_A_TOKEN / in_a_step
    interval = sl.validate_every or max(
        min(steps // validations, LONGEST_INTERVAL), math.ceil(STEPS_FOR_A_VALIDATION * as_steps)
    )
    users = len(training_spans(dataset)[0])
    counted_table = {
        "table_rate": FULL_TABLE_RATE * min(users / USERS_FOR_FULL_RATE, 1),
        "table_decay": min(TABLE_DECAY_FOR_AN_EPOCH * in_a_step / tokens, 1.0),
    }
    return {
        "steps": steps,
        "validate_every": interval,
        "patience": max(math.ceil(tokens / in_a_step / interval), LEAST_PATIENCE),
        **(counted_table if policy.traits.item_statistics else RANDOM_TABLE),
    }


def _rounded(steps: float) -> int:
    return 50 * math.ceil(steps / 50)
