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
    from recpilot_jax.interop import tfds_dataset

    splits = {"a": enumerate(examples[::2]), "b": enumerate(examples[1::2])}
    return tfds_dataset.build(folder, features, splits, "Made-up events.", file_format)


def test_prepared_data_as_a_dataset_holds_our_examples(shop_data, tmp_path):
    convert.main([f"--data={shop_data.folder}", "--to=tfds", f"--out={tmp_path}"])
    builder = tfds.builder_from_directory(tmp_path / "recpilot/1.0.0")
    assert set(builder.info.splits) == {"train", "validation", "test"}
    sessions = shop_data.training_sessions(browsing=True)
    ours = Examples(shop_data, PolicyConfig(network="copy"), sessions).batch(sessions)
    rows = zip(
        builder.as_data_source("train"), sessions, ours.history.tokens, ours.target, strict=True
    )
    for example, session, history, target in rows:
        assert example["user"].decode() == shop_data.user_ids[shop_data.user[session]]
        assert example["inputs"].tolist() == history[history > 0].tolist()
        assert example["targets"].tolist() == target[target > 0].tolist()
    assert "tensorflow" not in sys.modules


def test_a_dataset_of_events_prepares_as_its_log_does(shop, shop_data, tmp_path):
    rows = [r | {"time": int(r["time"])} for r in csv.DictReader(shop.log.read_text().splitlines())]
    features = dict.fromkeys(("user", "item", "action"), tfds.features.Text()) | {"time": np.int64}
    folder = build(tmp_path / "tfds", features, rows, "array_record")
    prepare_log(f"tfds:{folder}", tmp_path / "out", min_item_events=2)
    assert Dataset(tmp_path / "out").fingerprint == shop_data.fingerprint


def test_parquet_files_are_read_and_must_hold_all_that_the_dataset_lists(tmp_path):
    rows = [{"user": n % 2, "item": 7, "time": n * 10**5} for n in range(8)]
    folder = build(tmp_path / "tfds", dict.fromkeys(rows[0], np.int64), rows, "parquet")
    options = {"columns": {"action": ""}, "min_item_events": 1}
    assert prepare_log(f"tfds:{folder}", tmp_path / "out", **options)["events"] == 8
    info = folder / "dataset_info.json"
    info.write_text(info.read_text().replace('"4"', '"5"'))
    with pytest.raises(RecPilotError, match="lists 5 examples, and its files hold 4"):
        prepare_log(f"tfds:{folder}", tmp_path / "out", **options)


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
    summary = prepare_log("tfds:recpilot", tmp_path / "out", min_item_events=1, **options)
    assert (summary["events"], summary["users"], summary["sessions"]["test"]) == (6, 3, 3)
    with pytest.raises(RecPilotError, match="no built TFDS dataset 'absent'"):
        prepare_log("tfds:absent", tmp_path / "out")
