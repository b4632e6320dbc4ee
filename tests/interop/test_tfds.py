import csv
import sys

import numpy as np
import pytest

from recpilot_jax import RecPilotError, convert, prepare_log
from recpilot_jax.data.batches import Examples
from recpilot_jax.data.store import Dataset
from recpilot_jax.policy.config import PolicyConfig

tfds = pytest.importorskip("tensorflow_datasets")


def build(folder, features, examples, file_format):
    builder = tfds.dataset_builders.AdhocBuilder(
        name="events",
        version="1.0.0",
        features=tfds.features.FeaturesDict(features),
        split_datasets={"a": list(enumerate(examples[::2])), "b": list(enumerate(examples[1::2]))},
        data_dir=folder,
        file_format=file_format,
    )
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder.data_dir


def test_prepared_data_as_a_dataset_holds_our_examples(shop_data, tmp_path):
    convert.main([f"--data={shop_data.folder}", "--to=tfds", f"--out={tmp_path}"])
    builder = tfds.builder_from_directory(tmp_path / "recpilot/1.0.0")
    assert set(builder.info.splits) == {"train", "validation", "test"}
    sessions = shop_data.training_sessions(browsing=True)
    ours = Examples(shop_data, PolicyConfig(), sessions).batch(sessions)
    rows = zip(
        builder.as_data_source("train"), sessions, ours.history.tokens, ours.target, strict=True
    )
    for example, session, history, target in rows:
        assert example["user"].decode() == shop_data.user_ids[shop_data.user[session]]
        assert example["inputs"].tolist() == history[history > 0].tolist()
        assert example["targets"].tolist() == target[target > 0].tolist()
    assert "tensorflow" not in sys.modules


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_a_dataset_of_events_prepares_as_its_log_does(shop, shop_data, tmp_path, file_format):
    rows = [r | {"time": int(r["time"])} for r in csv.DictReader(shop.log.read_text().splitlines())]
    features = dict.fromkeys(("user", "item", "action"), tfds.features.Text()) | {"time": np.int64}
    folder = build(tmp_path / "tfds", features, rows, file_format)
    prepare_log(f"tfds:{folder}", tmp_path / "out", min_item_events=2)
    assert Dataset(tmp_path / "out").fingerprint == shop_data.fingerprint


def test_sequences_of_events_by_name(tmp_path, monkeypatch):
    event = {
        "item": np.int64,
        "action": tfds.features.ClassLabel(names=["view", "buy"]),
        "time": np.int64,
    }
    steps = {"item": [5, 5], "action": ["view", "buy"], "time": [0, 10**6]}
    features = {"user": np.int64, "steps": tfds.features.Sequence(event)}
    build(tmp_path, features, [{"user": user, "steps": steps} for user in range(3)], "array_record")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    options = {"nested": "steps", "action_names": {"0": "click", "1": "purchase"}}
    summary = prepare_log("tfds:events", tmp_path / "out", min_item_events=1, **options)
    assert (summary["events"], summary["users"], summary["sessions"]["test"]) == (6, 3, 3)
    with pytest.raises(RecPilotError, match="no built TFDS dataset 'absent'"):
        prepare_log("tfds:absent", tmp_path / "out")
