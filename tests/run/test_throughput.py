import json

import pytest
from safetensors.numpy import load_file

import recpilot_jax
from recpilot_jax import train
from recpilot_jax.learner import flops, memory
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.results.throughput import throughput
from recpilot_jax.run.training.metric_log import read_metrics
from tests.fixtures import FULL, random_batch, refusal, tiny_policy
from tests.run.sameness import assert_same_run


def stored(folder):
    return json.loads((folder / "results.json").read_text())["throughput"]


def test_a_run_stores_its_parameters_and_each_stages_speed(finished_run):
    found = stored(finished_run)
    start = load_file(finished_run / "start.safetensors")
    weights = (x.size for name, x in start.items() if "/" in name and "attributes" not in name)
    assert found["parameters"] == sum(weights)
    for stage in ("sl", "grpo"):
        assert found[stage]["tokens_per_second"] > 0 and found[stage]["mfu"] is None


def test_several_steps_in_a_dispatch_train_alike_and_a_known_peak_gives_an_mfu(
    tiny_flags, stand_in_run, tmp_path, monkeypatch, capsys
):
    flags = *tiny_flags, "--gin.RunConfig.steps_per_dispatch=3"
    train.main([*flags, f"--run_dir={tmp_path / 'several'}"])
    assert_same_run(tmp_path / "several", stand_in_run)
    assert "tokens/s, MFU unknown; GRPO" in capsys.readouterr().out

    monkeypatch.setitem(flops.PEAK_FLOPS, "cpu", 1000.0)
    train.main([*flags, f"--run_dir={tmp_path / 'known'}"])
    row = read_metrics(tmp_path / "known")[0]  # The stand-in does one FLOP a step on each device.
    assert row["mfu"] == pytest.approx(row["steps_per_second"] / 1000)
    assert stored(tmp_path / "known")["sl"]["mfu"] > 0 and "% MFU" in capsys.readouterr().out


def test_a_stages_rate_is_its_tokens_over_its_time():
    rows = [
        {"stage": "sl", "step": step, "steps_per_second": pace, "tokens_per_second": 100 * pace}
        for step, pace in ((10, 10), (14, 1))
    ]
    assert throughput(tiny_policy()[0], rows)["sl"]["tokens_per_second"] == pytest.approx(1400 / 5)


def test_flops_count_each_weight_and_pair_once_for_real_tokens_alone():
    spec, _ = tiny_policy(network="paper")
    batch = random_batch(spec, 1)
    length, width, inner = (batch.history.tokens > 0).sum(), 16, 16
    attention, mlp = 4 * width * inner, 2 * width * 32
    encoder = 2 * (attention + mlp) * length + 4 * inner * length**2
    decoder = 2 * (1.5 * attention + mlp) * 6  # `click a b buy a EOS`, of which three are items.
    expected = 3 * (encoder + decoder + 2 * width * 50 * 3)
    assert flops.supervised_flops(spec, batch, 50) == expected


def test_weights_that_do_not_fit_are_refused_before_any_are_made(tiny_flags, tmp_path):
    wide = "--gin.PolicyConfig.width=400000", f"--run_dir={tmp_path / 'run'}"
    assert "RunConfig.item_shards = 0 on more devices" in refusal(train, *tiny_flags, *wide)


def test_a_batch_that_does_not_fit_is_refused_with_microbatches_that_do(
    tiny_flags, stand_in_network, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory, "device_memory", lambda: 10**9)
    monkeypatch.setattr("recpilot_jax.run.training.compiling.peak_bytes", lambda _: 25 * 10**8)
    message = refusal(train, *tiny_flags, "--gin.BATCH_SIZE=64", f"--run_dir={tmp_path / 'run'}")
    assert "needs 2.50 GB on a device that has 1.00 GB" in message
    assert "SupervisedConfig.microbatches = 3" in message and not read_metrics(tmp_path / "run")


def test_ranking_that_does_not_fit_is_refused_before_training(
    tiny_flags, stand_in_network, tmp_path, monkeypatch
):
    def peak(lowered):
        return 1 if "whole_step" in lowered.as_text()[:100] else 10**12

    monkeypatch.setattr("recpilot_jax.run.training.compiling.peak_bytes", peak)
    message = refusal(train, *tiny_flags, f"--run_dir={tmp_path}")
    assert "Ranking needs 1,000.00 GB" in message and not read_metrics(tmp_path)


@pytest.mark.slow
@pytest.mark.longest
def test_a_network_with_full_attention_trains_on_shards_and_its_export_answers(
    tiny_flags, histories, tmp_path
):
    own = [f"--gin.PolicyConfig.{name}={value!r}" for name, value in FULL.items()]
    own += ["--gin.RunConfig.item_shards=2", "--gin.GrpoConfig.negatives=32"]
    train.main([*tiny_flags, *own, f"--run_dir={tmp_path}"])
    model, history = recpilot_jax.load(tmp_path / "export"), next(iter(histories.values()))
    record, listed = model.recommend(history), model.recommend(history, lists_only=True)
    assert record["trajectories"] and len(model.item_vectors().vector[0]) == FULL["item_width"]
    assert [x["item"] for x in record["candidates"]] == [x["item"] for x in listed["candidates"]]


def test_a_short_stage_saves_only_at_its_end(tiny_flags, stand_in_run, tmp_path):
    train.main([*tiny_flags, "--gin.RunConfig.checkpoint_seconds=1e6", f"--run_dir={tmp_path}"])
    assert [load_run(x).checkpoints.steps() for x in (tmp_path, stand_in_run)] == [
        [18, 12],
        [18, 15],
    ]
    assert_same_run(tmp_path, stand_in_run)
