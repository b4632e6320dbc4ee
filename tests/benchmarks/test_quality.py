"""The quality benchmark, on the made-up shop."""

import dataclasses

import duckdb
import jax
import numpy as np
import pytest
import quality
from peers import Snapshot, tuning
from studies import comparison, hidden_items, sizes

from recpilot_jax.data.split import Role
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.networks import Dropout, PolicySpec, Traits
from recpilot_jax.policy.networks.registry import named_network
from recpilot_jax.policy.tokens import BOS, Tokens
from recpilot_jax.run.folder import load_run
from recpilot_jax.storage.files import read_json
from tests.fixtures import TINY, refusal


@pytest.mark.slow
@pytest.mark.longest
def test_the_policys_row_is_what_train_reports(finished_run, tiny_flags, tmp_path):
    dataset = load_run(finished_run).dataset
    comparison.measure(dataset, tmp_path, ["policy", "recent", "item_knn"], [0], tiny_flags[:1])
    results, text = read_json(finished_run / "results.json"), comparison.report(dataset, tmp_path)
    row = next(line for line in text.splitlines() if line.startswith("| RecPilot"))
    expected = list(results["test"][results["best"]].values())
    assert list(map(float, row.split("|")[3:7])) == pytest.approx(expected, abs=5e-4)
    assert "Gain in NDCG@10 over" in text and "Well formed" in text


def test_a_peer_is_tuned_and_stopped_by_validation_alone(shop_data, tmp_path, monkeypatch):
    held_out = [HeldOut(shop_data, role) for role in (Role.VALIDATION, Role.TEST)]
    right = [np.array([[x.bought(row)[0]] for row in range(len(x.sessions))]) for x in held_out]

    def fit(self, settings, seed):
        yield Snapshot(np.concatenate([right[0] * 0 - 1, right[1]]), {"at": 0})
        if settings["drops_seen"]:
            yield Snapshot(np.concatenate([right[0], right[1] * 0 - 1]), {"at": 1})

    monkeypatch.setattr("peers.counting.Popularity.fit", fit)
    monkeypatch.setattr("peers.counting.Popularity.PATIENCE", 2)
    tuning.run_peer("popularity", shop_data, [0, 1], tmp_path)
    found = read_json(tmp_path / "0.json")
    assert (found["settings"], found["reached"]) == ({"drops_seen": True}, {"at": 1})
    assert np.max(found["test"]) == -1


@pytest.mark.slow
def test_the_boosted_trees_beat_popularity(shop_data, tmp_path):
    pytest.importorskip("lightgbm")
    comparison.measure(shop_data, tmp_path, ["lightgbm", "popularity"], [0], [])
    trees, popular = (read_json(tmp_path / name / "0.json") for name in ("lightgbm", "popularity"))
    assert trees["validation"] > 2 * popular["validation"]


@pytest.mark.slow
@pytest.mark.longest
def test_hidden_items_are_in_no_file_that_training_reads(shop_data, tiny_flags, tmp_path):
    text = hidden_items.run(shop_data, tmp_path, [tiny_flags[0], "--gin.GRPO_STEPS=0"])
    hidden = {
        item for (item,) in duckdb.sql(f"SELECT item FROM '{tmp_path}/hidden.parquet'").fetchall()
    }
    assert len(hidden) == round(len(shop_data.catalogue()) / 10)
    assert not hidden & set(read_json(tmp_path / "run/final/items.json"))
    assert hidden < set(read_json(tmp_path / "grown/items.json"))
    *_, recall, chance, _ = text.splitlines()[2].split("|")
    assert float(recall.split()[0]) > 5 * float(chance)


def test_the_curve_of_a_size_adds_up_the_flops_before_each_validation(stand_in_run, tmp_path):
    rows = (stand_in_run / "metrics.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "metrics.jsonl").write_text("".join(row for row in rows if '"sl"' in row))
    flops, scores = sizes.curve(tmp_path)  # The stand-in does one FLOP a step on each of 4 devices.
    assert flops.tolist() == [16, 32, 48] and len(scores) == 3


def test_a_missing_log_is_named(tmp_path):
    flags = [f"--data={tmp_path}", f"--out={tmp_path}/out", "--methods=recent"]
    assert "t_alibaba_data.csv" in refusal(quality, *flags)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["peers.gru4rec.Gru4Rec", "peers.mb_str.MbStr"])
def test_a_peer_network_keeps_the_users_of_a_packed_row_apart(network):
    config = dataclasses.replace(TINY, network=network, traits=Traits())
    spec = PolicySpec(config, Tokens(40), False, own_network=named_network(network))
    history = spec.empty_history(2)
    history.tokens[:, :7] = [[BOS, 9, 10, BOS, 11, 12, 13], [BOS, 20, 21, BOS, 11, 12, 13]]
    masks = [np.zeros_like(history.tokens, bool)] * ("MbStr" in network)
    states = jax.jit(lambda key: spec.bind(spec.init(key)).states(history, *masks, Dropout()))
    first, second = states(jax.random.key(0))
    np.testing.assert_allclose(first[3:7], second[3:7], atol=1e-5)
    assert abs(first[2] - second[2]).max() > 0.01
