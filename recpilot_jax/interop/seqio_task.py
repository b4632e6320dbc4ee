"""Registers a prepared event log as a SeqIO Task of (history, next session) examples."""

import os
from typing import Any

import numpy as np

from recpilot_jax.data.store import Dataset
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.interop.examples import FEATURES, examples, for_single_examples, item_ids, splits
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.tokens import EOS
from recpilot_jax.storage import migrations
from recpilot_jax.storage.paths import locate

seqio = import_extra("seqio", "seqio")
tf = import_extra("tensorflow", "seqio")


def register(
    name: str, data: str | os.PathLike[str], browsing: bool, policy: dict[str, Any]
) -> Any:
    config = for_single_examples(PolicyConfig(**migrations.policy_config(policy)))
    sessions = splits(dataset := Dataset(locate(data)), browsing)

    def dataset_fn(split: str, shuffle_files: bool, seed: int | None = None) -> Any:
        # SeqIO's own shuffle has a buffer of 1,000, and sessions are stored by user.
        random, rows = np.random.default_rng(seed), sessions[split]
        return tf.data.Dataset.from_generator(
            lambda: examples(dataset, config, random.permutation(rows) if shuffle_files else rows),
            output_signature={feature: tf.TensorSpec([None], tf.int32) for feature in FEATURES},
        )

    items = len(item_ids(dataset, config))
    vocabulary = seqio.PassThroughVocabulary(dataset.tokens.first_item + items, eos_id=EOS)
    sizes = {split: len(rows) for split, rows in sessions.items()}
    return seqio.TaskRegistry.add(
        name,
        source=seqio.FunctionDataSource(dataset_fn, list(sessions), num_input_examples=sizes),
        # A session that ends in a purchase has its EOS already, and one that does not must not.
        output_features={feature: seqio.Feature(vocabulary, add_eos=False) for feature in FEATURES},
    )
