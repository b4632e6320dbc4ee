"""Writes a prepared event log as a TFDS dataset in ArrayRecord files, which need no TensorFlow."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.interop.examples import FEATURES, examples, for_single_examples, item_ids, splits
from recpilot_jax.interop.vocabulary import to_words
from recpilot_jax.policy.config import PolicyConfig

tfds = import_extra("tensorflow_datasets", "tfds")
VERSION = "1.0.0"


def write_dataset(dataset: Dataset, config: PolicyConfig, browsing: bool, out: Path) -> None:
    """Writes (history, next session) examples as the TFDS dataset `recpilot`, under `out`."""
    config = for_single_examples(config)

    def keyed(sessions: Rows) -> Iterator[tuple[int, dict[str, Any]]]:
        for session, example in zip(sessions, examples(dataset, config, sessions), strict=True):
            yield int(session), example | {"user": dataset.user_ids[dataset.user[session]]}

    features = {name: tfds.features.Tensor(shape=(None,), dtype=np.int32) for name in FEATURES}
    made_up = " The data is made up." * dataset.made_up
    folder = build(
        out,
        features | {"user": tfds.features.Text()},
        {name: keyed(sessions) for name, sessions in splits(dataset, browsing).items()},
        f"Shoppers' histories and next sessions, as RecPilot tokens.{made_up}",
    )
    words = to_words(dataset.actions, item_ids(dataset, config))
    (folder / "vocabulary.txt").write_text("\n".join(words) + "\n", encoding="utf-8")


def build(
    out: Path,
    features: dict[str, Any],
    keyed_examples: dict[str, Iterable[tuple[int, dict[str, Any]]]],
    description: str,
    file_format: str = "array_record",
) -> Path:
    """Writes a TFDS dataset from each split's (key, example) pairs, and returns its folder."""

    # TFDS's ready-made builder for data in hand imports TensorFlow.
    class Recpilot(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore
        VERSION = tfds.core.Version(VERSION)

        def _info(self) -> Any:
            return tfds.core.DatasetInfo(
                builder=self,
                description=description,
                features=tfds.features.FeaturesDict(features),
                disable_shuffling=True,
            )

        def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
            return {name: self._generate_examples(name) for name in keyed_examples}

        def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
            yield from keyed_examples[split]

    builder = Recpilot(data_dir=out, file_format=file_format)
    # Left on, this would ask a cloud bucket whether it has the dataset.
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=offline)
    return Path(builder.data_dir)
