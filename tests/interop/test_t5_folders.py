import json

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import serialization

from recpilot_jax import convert
from recpilot_jax.policy.grammar import shift_right
from tests import stand_ins
from tests.fixtures import all_logits, contents, random_batch, refusal


def converted(model, to, out):
    with stand_ins.artefacts():
        convert.main([f"--model={model}", f"--to={to}", f"--out={out}"])
    return out


def test_both_t5x_layouts_hold_our_weights(plain_t5, tmp_path):
    folder, _, params = plain_t5
    step = converted(folder, "t5x", tmp_path) / "checkpoint_12"
    expected = {"target": params, "state": {"step": 12}}
    older = serialization.msgpack_restore((step / "checkpoint").read_bytes())
    assert older.keys() == {"version", "optimizer"} and older["version"] == 3
    for found in (older["optimizer"], ocp.PyTreeCheckpointer().restore(step / "state")):
        jax.tree.map(np.testing.assert_array_equal, found, expected)
    assert "network.T5Config.vocab_size = 28" in (tmp_path / "network.gin").read_text()
    assert (tmp_path / "vocabulary.txt").read_text().split()[7:11] == [
        "<purchase>",
        "007",
        "7",
        "a%20b",
    ]


def test_transformers_gives_our_logits_and_what_it_saves_comes_back(plain_t5, tmp_path):
    transformers = pytest.importorskip("transformers")
    import torch

    folder, spec, params = plain_t5
    out = converted(folder, "transformers", tmp_path / "t5")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(out)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    batch = random_batch(spec, 3)
    inputs = tokenizer(
        tokenizer.batch_decode([row[row > 0] for row in batch.history.tokens]),
        padding=True,
        return_tensors="pt",
    )
    logits = model(
        **inputs, decoder_input_ids=torch.tensor(np.array(shift_right(batch.target)))
    ).logits
    np.testing.assert_allclose(
        logits.detach(), all_logits(spec, params, batch.history, batch.target), atol=1e-4
    )
    assert tokenizer("<click> 007 a%20b new")["input_ids"] == [4, 8, 10, 2]
    assert model.generate(**inputs)[:, 1].min() > 0

    model.save_pretrained(tmp_path / "saved")
    tokenizer.save_pretrained(tmp_path / "saved")
    back = converted(tmp_path / "saved", "recpilot", tmp_path / "back")
    for name in ("weights.safetensors", "items.json"):
        assert (back / name).read_bytes() == (folder / name).read_bytes()
    ours, theirs = (json.loads((x / "config.json").read_text()) for x in (folder, back))
    assert theirs == ours | {"stage": "imported", "step": 0, "validation_ndcg": None}


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def test_a_t5_that_we_did_not_write_imports_too(plain_t5, tmp_path):
    out = converted(plain_t5[0], "transformers", tmp_path / "t5")
    edit(out / "config.json", lambda config: {k: v for k, v in config.items() if k != "recpilot"})
    back = converted(out, "recpilot", tmp_path / "back")
    name = "weights.safetensors"
    assert (back / name).read_bytes() == (plain_t5[0] / name).read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"feed_forward_proj": "gated-gelu"}, "feed_forward_proj = 'gated-gelu'"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings"),
        ({"d_ff": 64}, "fits neither the config"),
        ({"num_layers": 3}, "incomplete"),
    ],
)
def test_a_t5_of_another_kind_is_refused(plain_t5, tmp_path, change, message):
    out = converted(plain_t5[0], "transformers", tmp_path / "t5")
    edit(out / "config.json", lambda config: config | change)
    assert message in refusal(convert, f"--model={out}", "--to=recpilot", f"--out={tmp_path}/back")
    assert not (tmp_path / "back").exists()


def test_another_network_and_a_folder_in_use_are_refused(trained_stand_in, plain_t5, tmp_path):
    flags = ["--to=transformers", f"--out={tmp_path}"]
    assert "is not a plain T5" in refusal(convert, f"--model={trained_stand_in}/export", *flags)
    (tmp_path / "mine").write_text("mine")
    assert "in use" in refusal(convert, f"--model={plain_t5[0]}", *flags)
    assert list(contents(tmp_path).values()) == [b"mine"]
