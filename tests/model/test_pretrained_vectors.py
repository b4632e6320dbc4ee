"""What pretrained item vectors do for an exported model. The network is a stand-in."""

import json

import numpy as np
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import add_items, export, train
from recpilot_jax.model.bundle import TABLE, read_model
from recpilot_jax.policy.count_features import WEIGHTS
from recpilot_jax.policy.count_tables import NEIGHBOURS, STATISTICS, stored_name
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.run.folder import load_run
from tests import stand_ins
from tests.fixtures import FIRST_ITEM, refusal

pytestmark = pytest.mark.usefixtures("stand_in_network")


@pytest.fixture(scope="module")
def run(tiny_flags, shop_with_vectors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors") / "run"
    flags = [f"--items={shop_with_vectors.catalogue}", "--gin.GRPO_STEPS=0", f"--run_dir={folder}"]
    with stand_ins.network():
        train.main([*tiny_flags[:2], *flags])
    return folder


@pytest.fixture(scope="module")
def items(shop_with_vectors):
    return pd.read_csv(shop_with_vectors.catalogue, dtype=str)


def row_of(model, table, item):
    return model.weights[stored_name(table)][FIRST_ITEM + model.item_ids.index(item)]


def ids_of(model, tokens):
    return [model.item_ids[int(token) - FIRST_ITEM] for token in tokens if token]


def test_counts_keep_their_items_when_the_export_renumbers_them(run):
    model, trained = read_model(run / "export"), load_run(run)
    ids, counts = trained.dataset.item_ids, trained.counted.counts
    assert model.item_ids[: len(ids)] != ids
    for item, row in zip(ids, counts.token_counts["neighbours"][FIRST_ITEM:], strict=True):
        own = row_of(model, "neighbours", item)
        near = [ids[int(token) - FIRST_ITEM] for token in row[:NEIGHBOURS] if token]
        assert ids_of(model, own[:NEIGHBOURS]) == near
        assert (own[NEIGHBOURS:] == row[NEIGHBOURS:]).all()
    best = [ids[int(token) - FIRST_ITEM] for token in counts.best_sellers if token]
    assert ids_of(model, model.weights["counts/best_sellers"]) == best


def test_an_added_item_is_placed_by_its_vector_and_outlives_another_export(run, items, tmp_path):
    twin = items.iloc[1]
    new = items[1:3].assign(item=["twin", "blank"], title="qqq", embedding=[twin.embedding, None])
    new.to_csv(tmp_path / "new.csv", index=False)
    add_items.main([f"--model={run}/export", f"--items={tmp_path}/new.csv", f"--out={run}/export"])
    export.main([f"--run_dir={run}", f"--out={tmp_path}/again"])
    for model in map(read_model, (run / "export", tmp_path / "again")):
        vectors = [row_of(model, "vectors", item) for item in ("twin", twin["item"], "blank")]
        assert vectors[0] @ vectors[1] == pytest.approx(1, abs=1e-5) and not vectors[2].any()
        assert "twin" in ids_of(model, row_of(model, "lookalikes", twin["item"]))
        category = int(row_of(model, "statistics", "twin")[STATISTICS.index("category")])
        assert model.card.counts.categories[category - 1] == twin.category
        is_added = model.weights[stored_name("statistics")][:, STATISTICS.index("is_added")]
        assert ids_of(model, is_added.nonzero()[0]) == ["blank", "twin"]
        bonus = model.weights["counts/weights"][:, WEIGHTS.index("new/is_added")]
        assert bonus == pytest.approx([Hyperparameters.added_item_bonus] * 2)
        first, second = model.weights[TABLE][-2:]
        assert not np.allclose(first, second)
    assert recpilot_jax.load(tmp_path / "again").similar(twin["item"])[0]["item"] == "twin"


def test_vectors_that_a_model_cannot_use_are_refused_or_named(
    run, items, stand_in_run, tiny_flags, shop_with_vectors, tmp_path, capsys
):
    items[:1].assign(item="odd", embedding=json.dumps([1, 2])).to_csv(tmp_path / "new.csv")
    flags = [f"--items={tmp_path}/new.csv", f"--out={tmp_path}/grown"]
    assert "'odd' has 2 numbers" in refusal(add_items, f"--model={run}/export", *flags)
    add_items.main([f"--model={stand_in_run}/export", *flags])
    assert "vectors are not used" in capsys.readouterr().out
    flags = [f"--items={shop_with_vectors.catalogue}", "--gin.CandidateConfig.follower_weight=0"]
    train.main([*tiny_flags[:2], *flags, "--gin.GRPO_STEPS=0", f"--run_dir={tmp_path}/run"])
    assert "vectors are not used" in capsys.readouterr().out
