"""`evaluate --against`, on the tiny export and altered copies of it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from recpilot_jax import evaluate
from recpilot_jax.model import offline_test
from recpilot_jax.model.bundle import TABLE, WEIGHTS, load_arrays, save_arrays
from recpilot_jax.model.release_gate import PASSES, side_by_side
from tests.fixtures import DAY, refusal


@pytest.fixture
def later_log(shop, tmp_path):
    """The shop's log, and a month on a day in which each user buys their last item again."""
    log = pd.read_csv(shop.log, dtype={"item": str})
    again = log.sort_values("time").groupby("user").tail(1)
    again = again.assign(action="purchase", time=log.time.max() + 30 * DAY)
    pd.concat([log, again]).to_csv(tmp_path / "log.csv", index=False)
    return f"--data={tmp_path}/log.csv"


def test_a_model_fails_if_it_is_or_may_be_worse(finished_run, model, later_log, tmp_path, capsys):
    sound = finished_run / "export"
    weights = load_arrays((spoilt := shutil.copytree(sound, tmp_path / "spoilt")) / WEIGHTS)
    weights[TABLE][-20:, -1] += 30  # These items now top every list.
    save_arrays(spoilt / WEIGHTS, weights)

    def gate(today, yesterday, *flags):
        models = f"--model={today}", f"--against={yesterday}"
        evaluate.main([*models, later_log, "--test_days=7", *flags])
        return json.loads(capsys.readouterr().out)

    found = gate(sound, spoilt)
    assert (found["verdict"], found["model"]["users"]) == ("better", 60)
    assert found["model"]["digest"] == model.digest != found["against"]["digest"]
    gain = found["model"]["ndcg@10"] - found["against"]["ndcg@10"]
    assert found["gain"]["ndcg@10"]["difference"] == pytest.approx(gain)
    assert gate(sound, sound)["verdict"] == "level"
    with pytest.raises(SystemExit, match="3"):
        gate(spoilt, sound)
    assert json.loads(capsys.readouterr().out)["verdict"] == "worse"
    few = pd.read_csv(tmp_path / "log.csv", dtype=str).query("user < 'made-up-0010'")
    few.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(SystemExit, match=r"^3$"):
        gate(sound, spoilt, "--max_loss=0.1")
    found = json.loads(capsys.readouterr().out)
    assert (found["verdict"], found["max_loss"]) == ("inconclusive", 0.1)


def test_a_model_that_learnt_from_the_test_days_is_refused(finished_run, later_log, tmp_path):
    sound = finished_run / "export"
    late = shutil.copytree(sound, tmp_path / "late")
    card = json.loads((late / "config.json").read_text())
    card["learnt_from"]["last_day"] = "2030-01-01"
    (late / "config.json").write_text(json.dumps(card))
    for today, yesterday in ((late, sound), (sound, late)):
        flags = f"--model={today}", f"--against={yesterday}", later_log
        assert f"{late} learnt from sessions up to" in refusal(evaluate, *flags, "--test_days=7")
    assert "Give --test_days" in refusal(evaluate, *flags, "--test_days=0")


@pytest.mark.parametrize(
    ("users", "spread", "verdict"),
    [(2000, 0.02, "level"), (50, 0.3, "inconclusive"), (5, 0, "inconclusive")],
)
def test_a_model_passes_only_if_a_large_loss_is_ruled_out(users, spread, verdict):
    def tested(ndcg):
        return offline_test.OfflineScores(
            {"ndcg@10": ndcg.mean()}, {"ndcg@10": ndcg}, list(range(users))
        )

    theirs = np.full(users, 0.4)
    ours = theirs + spread * (-1) ** np.arange(users)
    found = side_by_side(tested(ours), tested(theirs), ("a", "b"), 10, 0.05)
    assert found["verdict"] == verdict and (verdict in PASSES) == (verdict == "level")


def test_the_gate_takes_the_test_days_of_the_default_split(finished_run, shop, capsys):
    model = finished_run / "export"
    evaluate.main([f"--model={model}", f"--against={model}", f"--data={shop.log}"])
    assert json.loads(capsys.readouterr().out)["verdict"] == "level"
