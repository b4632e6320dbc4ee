"""A run with rewards of the user's own, from its results to its export, and a sweep from it."""

import dataclasses
import json
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import add_items, infer, sweep, train
from recpilot_jax.model.bundle import VALUES, read_model
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.setup.warm_start import Earlier
from recpilot_jax.run.summary import decision
from recpilot_jax.sweeping import page
from tests import stand_ins
from tests.fixtures import contents, refusal
from tests.model.answers import with_rare_items

pytestmark = [pytest.mark.slow, pytest.mark.longest, pytest.mark.xdist_group("steered")]

BUDGET = 900
REWARDS = {f"{__name__}.price": 3.0, f"budget(price, {BUDGET})": 0.01}


def price(items):
    prices = items.numbers("price")
    return lambda sessions: prices[sessions.last_item] / prices.mean()


@pytest.fixture(scope="module")
def flags(tiny_flags, tmp_path_factory):
    """Of a run whose rewards came after its supervised stage."""
    flags = [*tiny_flags, f"--run_dir={tmp_path_factory.mktemp('steered')}"]
    flags.append("--gin_file=data/last_purchase.gin")
    with stand_ins.artefacts():
        train.main([*flags, "--gin.GRPO_STEPS=0"])
    flags += ["--gin.GRPO_STEPS=12", f"--gin.GrpoConfig.own_rewards={REWARDS}"]
    with stand_ins.artefacts(real_rows=[1]):
        train.main(flags)
    return flags


@pytest.fixture(scope="module")
def folder(flags):
    return Path(flags[3].removeprefix("--run_dir="))


@pytest.fixture(scope="module")
def steered(folder):
    return recpilot_jax.load(folder / "export")


def test_grpo_is_exported_and_each_reward_is_given_beside_its_cost(
    folder, steered, shop, catalogue
):
    results = json.loads((folder / "results.json").read_text())
    of_price, of_budget = results["rewards"]["price"], results["rewards"]["budget"]
    assert results["best"] == "grpo" and (of_price["on"], of_budget["on"]) == ("lists", "sessions")
    assert (
        0 < of_price["gain"]["low"] < of_price["grpo"] - of_price["sl"] < of_price["gain"]["high"]
    )
    outcome = results["trajectories"]["grpo"]["ends_in_real_purchase"]
    assert results["rewards"]["outcome"]["grpo"] == pytest.approx(outcome)
    said = " ".join(decision.grpo_sentences(results))
    assert "lists, price went from" in said and "The cost in accuracy: NDCG@10" in said
    text = (folder / "summary.html").read_text()
    assert "Your reward: price" in text and "suggested baskets" in text

    log = pd.read_csv(shop.log, dtype={"item": str})
    day = log.time // 86_400
    past = log[day < log.user.map(day[log.action == "purchase"].groupby(log.user).max())]
    prices = {item: float(row["price"]) for item, row in catalogue.items()}
    mean = np.mean([prices[item] for item in set(log.item)])
    listed = steered.top_items(past).item.map(lambda x: prices[x] if x in set(log.item) else 0)
    assert listed.mean() / mean == pytest.approx(of_price["grpo"], rel=0.1)


def test_the_basket_is_within_the_budget_in_every_format(
    folder, steered, histories, catalogue, tmp_path
):
    baskets = [steered.recommend(history)["basket"] for history in list(histories.values())[:8]]
    totals = [sum(float(catalogue[item]["price"]) for item in basket) for basket in baskets]
    assert 0 < max(totals) <= BUDGET
    history = next(iter(histories.values()))
    assert "basket" not in steered.recommend(history, lists_only=True)
    pd.DataFrame(history).assign(user="u").to_csv(tmp_path / "log.csv")
    infer.main([f"--model={folder}/export", f"--data={tmp_path}/log.csv", f"--out={tmp_path}/a.pq"])
    assert duckdb.read_parquet(f"{tmp_path}/a.pq").select("basket").fetchall() == [(baskets[0],)]


def test_an_added_item_moves_no_value_and_no_later_run_inherits_steering(
    folder, catalogue, tmp_path
):
    with stand_ins.artefacts():
        before = read_model(export := with_rare_items(folder / "export", tmp_path / "rare"))
    rare = load_run(folder).dataset.item_ids[-1]
    pd.DataFrame([catalogue[rare] | {"item": "new"}, catalogue[rare]]).to_csv(tmp_path / "new.csv")
    with stand_ins.artefacts():
        add_items.main([f"--model={export}", f"--items={tmp_path}/new.csv", f"--out={tmp_path}/m"])
    after = read_model(tmp_path / "m")
    old, new = (
        dict(zip(x.item_ids, x.weights[VALUES][8:, 1], strict=True)) for x in (before, after)
    )
    assert new == old | {"new": 0} and new[rare] == float(catalogue[rare]["price"])
    earlier = Earlier.named_by(
        dataclasses.replace(load_run(folder), attribute_values=0), str(tmp_path / "m")
    )
    assert not [name for name in earlier.weights if "steering" in name or "reward" in name]


def test_it_resumes_with_its_steering_and_with_no_other_rewards(flags, folder, tmp_path):
    flags = [
        *flags,
        f"--run_dir={shutil.copytree(folder, tmp_path / 'run')}",
        "--gin.GRPO_STEPS=13",
    ]
    assert "keeps other checkpoints" in refusal(train, *flags, "--gin.RunConfig.keeps='best'")
    other = "--gin.GrpoConfig.own_rewards={'novelty': 1}"
    assert "is steered by other rewards" in refusal(train, *flags, other)
    _, state, best = load_run(folder).trained()
    assert state.params["steering"]["list"].any() and "steering" not in best["sl"]


@pytest.mark.parametrize(
    ("reward", "weight", "rivals"),
    [("column(price)", 0.01, {"boost"}), ("variety(brand)", 1, {"boost", "greedy"})],
)
def test_a_sweep_draws_grpo_beside_the_re_ranks(folder, tmp_path, capsys, reward, weight, rivals):
    before, flags = contents(folder), [f"--run_dir={folder}", f"--reward={reward}", "--steps=6"]
    sweep.main([*flags, f"--weights={weight}", f"--out={tmp_path}"])
    curves = json.loads((tmp_path / page.RESULTS).read_text())["curves"]
    assert curves.keys() == {"grpo", *rivals} and contents(folder) == before
    assert [point["setting"] for point in curves["grpo"]] == [0, weight]
    if "greedy" in rivals:
        assert curves["greedy"][-1]["reward"] > 0.9 > curves["grpo"][0]["sessions"]
    else:
        earned = [point["reward"] for point in curves["boost"]]
        assert earned == sorted(earned) and curves["grpo"][1]["reward"] > earned[0]
        assert curves["boost"][0] == curves["grpo"][0]
    text = (tmp_path / page.PAGE).read_text()
    assert text.count("<polyline") == len(curves) + ("greedy" in rivals)
    assert "The cost: NDCG@10" in capsys.readouterr().out
    assert "not 0" in refusal(sweep, *flags, "--weights=0", f"--out={tmp_path}")
    assert "Name" in refusal(sweep, *flags, f"--out={folder}")
