import csv
import itertools
import json

import jax
import numpy as np
import pytest

from recpilot_jax import RecPilotError, prepare_log, register_seqio_task, train
from recpilot_jax.data.batches import Examples
from recpilot_jax.data.store import Dataset
from tests.fixtures import BUY, CLICK, COPY, refusal, tiny_policy

seqio = pytest.importorskip("seqio")

import tensorflow as tf  # noqa: E402

from recpilot_jax.interop.seqio_source import TaskLoader  # noqa: E402

PAPER = tiny_policy(network="paper")[0]


def task_batches(name, spec, browsing, rows, seed, start=0):
    loader = TaskLoader(name, spec, browsing, rows, seed)
    return loader.batches(start, 1, np.arange(rows))


def register_own(name, target):
    def dataset_fn(split, shuffle_files, seed=None):
        return tf.data.Dataset.from_tensors({"inputs": list(range(8, 30)), "targets": target})

    feature = seqio.Feature(seqio.PassThroughVocabulary(58, eos_id=1), add_eos=False)
    seqio.TaskRegistry.add(
        name,
        source=seqio.FunctionDataSource(dataset_fn, ["train"]),
        output_features={"inputs": feature, "targets": feature},
    )
    return name


def test_the_tasks_batches_equal_ours(shop_data):
    register_seqio_task("same", shop_data.folder, history_length=12, session_length=8)
    sessions = shop_data.training_sessions(browsing=True)
    ours = Examples(shop_data, COPY, sessions).batch(sessions)
    converter = seqio.EncDecFeatureConverter(pack=False)
    stream = seqio.get_dataset("same", {"inputs": 12, "targets": 8}, converter, shuffle=False)
    theirs = next(stream.batch(10**4).as_numpy_iterator())
    np.testing.assert_array_equal(theirs["encoder_input_tokens"], ours.history.tokens)
    np.testing.assert_array_equal(theirs["decoder_target_tokens"], ours.target)

    def rows(batch):
        return {tuple(row) for row in np.hstack(jax.tree.leaves(batch)).tolist()}

    spec = tiny_policy(shop_data.tokens.num_items, network="copy")[0]
    whole = list(itertools.islice(task_batches("same", spec, True, 16, seed=0), 4))
    assert all(rows(batch) < rows(ours) for batch in whole)
    resumed = next(task_batches("same", spec, True, 16, seed=0, start=3))
    jax.tree.map(np.testing.assert_array_equal, resumed, whole[3])


def test_inputs_and_targets_are_enough_for_the_papers_network():
    name = register_own("plain", [CLICK, 9, 10, BUY, 10, 1])
    batch = next(task_batches(name, PAPER, False, 2, seed=0))
    assert batch.history.tokens[0].tolist() == list(range(18, 30))
    assert batch.session_items[0][batch.bought[0]].tolist() == [10]
    with pytest.raises(RecPilotError, match="lacks the features input_actions"):
        next(task_batches(name, tiny_policy(network="copy")[0], False, 2, seed=0))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ([CLICK, 9, BUY, 999, 1], "targets outside 0 to 57"),
        ([CLICK, 9, 1], "which the policy cannot write"),
        ([CLICK, 9], "no target that ends in a purchase"),
        ([CLICK, 9, 10, 11, 12, 13, BUY, 9, 1], "longer than"),
    ],
)
def test_a_target_that_cannot_be_trained_on_is_refused(target, message, monkeypatch):
    monkeypatch.setattr("recpilot_jax.interop.seqio_source.LOOK_AHEAD", 20)
    with pytest.raises(RecPilotError, match=message):
        next(task_batches(register_own(f"bad{len(target)}", target), PAPER, False, 2, seed=0))


def test_both_stages_train_from_a_users_mixture(
    tiny_flags, stand_in_network, shop_data, tmp_path, monkeypatch
):
    (tmp_path / "my_tasks.py").write_text(f"""
import recpilot_jax, seqio
for name, browsing in (("all", True), ("buying", False)):
    recpilot_jax.register_seqio_task(
        name, {str(shop_data.folder)!r}, browsing_sessions=browsing,
        history_length=24, session_length=8
    )
seqio.MixtureRegistry.add("mine", [("all", 1), ("buying", 3)])
""")
    monkeypatch.syspath_prepend(tmp_path)
    flags = [tiny_flags[0], f"--data={shop_data.folder}", f"--run_dir={tmp_path}/run"]
    flags.append("--gin.MIXTURE_OR_TASK_NAME='mine'")
    assert "No SeqIO Task or Mixture is named 'mine'" in refusal(train, *flags)
    train.main([*flags, "--gin_bindings=import my_tasks"])
    assert json.loads((tmp_path / "run/results.json").read_text())["test"]["grpo"]["recall@10"] > 0
    assert "other data" in refusal(train, *flags[:-1])


def test_a_tfrecord_dataset_prepares_as_its_log_does(shop, shop_data, tmp_path):
    """It is here because only TensorFlow can write one."""
    from tests.interop.test_tfds import build, tfds

    rows = list(csv.DictReader(shop.log.read_text().splitlines()))
    folder = build(
        tmp_path / "tfds", dict.fromkeys(rows[0], tfds.features.Text()), rows, "tfrecord"
    )
    prepare_log(f"tfds:{folder}", tmp_path / "out", min_item_events=2)
    assert Dataset(tmp_path / "out").fingerprint == shop_data.fingerprint
