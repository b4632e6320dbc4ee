"""With the fast shoppers."""

from pathlib import Path

import duckdb
import numpy as np
import pytest

import recpilot_jax
from recpilot_jax import simulate, train
from recpilot_jax.simulation.findings import estimate
from recpilot_jax.simulation.studies.causal import discover
from recpilot_jax.simulation.studies.compare import _verdict
from tests import stand_ins
from tests.fixtures import refusal
from tests.simulation.cinema import results


def test_shoppers_know_their_own_items_where_popularity_does_not_tell(flags):
    found = results("fidelity", *flags)
    matched, errors = found["tests"]["1:1 matched"], list(found["rating_error"].values())
    assert min(found["accuracy"].values()) > 0.75 and matched["popularity_only"]["mean"] < 0.55
    assert errors[1]["mae"]["mean"] < errors[2]["mae"]["mean"]
    assert [sum(shares) for shares in found["rating_shares"].values()] == pytest.approx([1, 1])
    page = Path("out/index.html").read_text()
    assert "<polyline" in page and found["tests"]["1:9"]["always_no"] == 0.9
    order = "log.csv", "do better than chance", "How far to trust", "no scores 0.9", "<table"
    assert sorted(order, key=page.index) == list(order)


@pytest.mark.slow
@pytest.mark.longest
def test_every_trained_recommender_beats_popularity_and_a_rerun_is_the_same(flags, capsys):
    found = results("compare", *flags)
    rows = found["recommenders"]
    for name in ("item_knn", "mf", "multvae", "lightgcn"):
        for measure in ("recall@20", "satisfaction"):
            assert rows[name][measure]["low"] > rows["popular"][measure]["mean"]
    capsys.readouterr()
    assert results("compare", *flags) == found and "Training" not in capsys.readouterr().out
    assert (
        results("compare", *flags, "--recommender=mf", out="anew")["recommenders"]["mf"]
        == rows["mf"]
    )
    assert (
        results("compare", *flags, "--recommender=mf", "--seed=1")["recommenders"]["mf"]
        != rows["mf"]
    )


def test_the_log_holds_the_history_and_the_visits_and_can_be_prepared(flags):
    [log] = results("compare", *flags, "--recommender=tests.simulation.cinema:Backwards")["logs"]
    counts = dict(
        duckdb.sql(f"SELECT simulated, count(*) FROM 'out/{log}' GROUP BY ALL").fetchall()
    )
    assert counts[False] == 80 * 12 and counts[True] > 0
    assert recpilot_jax.prepare_log(f"out/{log}", "data", min_item_events=1)["events"] == sum(
        counts.values()
    )


def test_following_instructions_helps(flags):
    found = results("instructions", *flags, "--recommender=popular")
    assert found["gains"]["popular"]["watched"]["low"] > 0
    for arm, curve in found["retention"].items():
        assert curve[0] == 1 and curve == sorted(curve, reverse=True)
        assert found["instructions"][arm]["understood"] == found["instructions"][arm]["given"] > 0


def test_retraining_on_watched_items_beats_its_control(flags):
    rows = results("retrain", *flags, "--recommender=item_knn")["recommenders"]
    watched, unwatched = (
        rows[f"item_knn + {arm}"]["satisfaction"] for arm in ("watched", "unwatched")
    )
    assert watched["mean"] > unwatched["mean"]


def test_the_bubbles_arms_start_alike_and_part(flags):
    retrained, frozen = results("bubble", *flags, "--recommender=item_knn", "--visits=2")[
        "rounds"
    ].values()
    assert len(frozen) == 3 and retrained[0] == frozen[0] and retrained[2] != frozen[2]
    assert "Different values: item_knn" in Path("out/index.html").read_text()


def test_causal_discovery_finds_a_planted_chain_and_runs_on_a_simulation(flags):
    cause, middle, effect = np.random.default_rng(0).uniform(size=(3, 500))
    middle += cause
    order, weights, found_again = discover(np.c_[effect - middle, cause, middle], 0, 0)
    assert discover(np.c_[middle, cause], 1, 0)[0] == [0, 1]
    assert order == [1, 2, 0] and weights[2, 1] > 0 > weights[0, 2] and found_again[2, 1] > 0.9
    assert any(
        "views" in edge for edge in results("causal", *flags, "--recommender=random")["edges"]
    )


def test_a_page_says_that_the_shop_is_made_up_and_has_no_ratings(shop, tmp_path):
    files = f"--data={shop.log}", f"--items={shop.catalogue}"
    results("causal", *files, "--recommender=random", out=tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert "products are made up" in page and "the log has no ratings" in page


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--study=report"], "needs an LLM"),
        (["--study=bubble", "--attributes=genre=skip"], "such as genre"),
        (["--study=retrain", "--recommender=random"], "random cannot be"),
        (["--study=compare", "--users=0"], "above 0"),
        (["--study=compare", "--page_size=0"], "page_size must be"),
        (["--study=compare", "--seed=-1"], "seed must be"),
    ],
)
def test_bad_flags_are_named(flags, more, cause):
    assert cause in refusal(simulate, *flags, *more)


@pytest.mark.slow
def test_a_policy_trained_on_a_simulations_log_can_be_judged(flags, llm_flags, tiny_flags):
    [log] = results("compare", *flags, "--recommender=popular")["logs"]
    with stand_ins.training():
        train.main([tiny_flags[0], f"--data=out/{log}", "--run_dir=run", "--gin.GRPO_STEPS=0"])
    found = results(
        "instructions", *flags, "--model=run/export", "--recommender=policy", "--visits=1"
    )
    # Few of its shoppers complain, so following changes their pages, but by too little for a sign.
    gain, heard = found["gains"]["policy"]["watched"], found["instructions"]["policy, following"]
    assert heard["understood"] == heard["given"] > 0 and gain["low"] < gain["high"]
    read = results("report", *llm_flags, "--model=run/export")
    assert read["report_less_list"]["helpfulness"]["mean"] == 3


@pytest.mark.slow
@pytest.mark.longest
def test_a_policy_that_knows_only_purchases_meets_shoppers_who_click(flags, tiny_flags):
    log = next(flag for flag in flags if flag.startswith("--data="))
    settings = "--columns=action=", "--gin.GRPO_STEPS=0", "--gin.RunConfig.refit=False"
    with stand_ins.training():
        train.main([tiny_flags[0], log, "--run_dir=run", *settings])
    found = results("compare", *flags, "--model=run/export", "--recommender=policy")
    assert found["recommenders"]["policy"]["watched"]["mean"] > 0


def test_a_lead_is_called_clear_only_if_it_holds_over_seeds():
    def gap(*values):
        return estimate(np.array(values))

    rows = {name: {"reward": gap(1.0), "recall@20": gap(0.0)} for name in "ab"}
    for over_seeds, said in (
        ({"b": gap(-1.0, -1.1, -0.9)}, "a is clearly the best, over"),
        ({"b": gap(-1.0, 0.3, 0.2)}, "a is not clearly better than b"),
        ({}, "a leads on this seed"),
    ):
        found = _verdict(rows, {"b": {"reward": gap(-1.0, -1.1, -0.9)}}, over_seeds, "a")
        assert found[0].startswith(said) and "Recall" not in " ".join(found)
