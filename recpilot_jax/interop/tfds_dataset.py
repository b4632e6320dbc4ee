"""Prepared data as a TFDS dataset in ArrayRecord files, which need no TensorFlow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.interop.examples import FEATURES, examples, splits
from recpilot_jax.interop.extras import import_extra
from recpilot_jax.interop.vocabulary import to_words
from recpilot_jax.policy.config import PolicyConfig

tfds = import_extra("tensorflow_datasets", "tfds")
VERSION = "1.0.0"


def write_dataset(dataset: Dataset, config: PolicyConfig, browsing: bool, out: Path) -> None:
    """`out` becomes a TFDS data folder that holds the dataset `recpilot`."""

    def keyed(sessions: Rows) -> Iterator[tuple[int, dict[str, Any]]]:
        for session, example in zip(sessions, examples(dataset, config, sessions), strict=True):
            yield int(session), example | {"user": dataset.user_ids[dataset.user[session]]}

    features = {name: tfds.features.Tensor(shape=(None,), dtype=np.int32) for name in FEATURES}
    made_up = " The data is made up." * dataset.made_up
    builder = tfds.dataset_builders.AdhocBuilder(
        name="recpilot",
        version=VERSION,
        features=tfds.features.FeaturesDict(features | {"user": tfds.features.Text()}),
        split_datasets={name: keyed(rows) for name, rows in splits(dataset, browsing).items()},
        data_dir=out,
        description=f"Shoppers' histories and next sessions, as RecPilot tokens.{made_up}",
        file_format="array_record",
        disable_shuffling=True,
    )
    # Left on, TFDS would ask a cloud bucket whether it has this dataset.
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    words = to_words(dataset.actions, dataset.item_ids[: dataset.tokens.num_items])
    Path(builder.data_dir, "vocabulary.txt").write_text("\n".join(words) + "\n", encoding="utf-8")
