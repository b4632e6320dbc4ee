"""What a run reports: the decision, the team's own protocol, and runs side by side."""

import copy
import json
import re
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import RecPilotError, compare
from recpilot_jax.evaluation.baselines import NAMES
from recpilot_jax.evaluation.stored_ranks import RANKS_FILE, StoredRanks
from recpilot_jax.evaluation.tuning import GRIDS
from recpilot_jax.policy.networks.causal.network import CausalNetwork
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.results.writing import _ending
from recpilot_jax.run.summary import decision, labels
from recpilot_jax.run.summary.page import write_page
from recpilot_jax.run.training.metric_log import read_metrics
from tests.fixtures import held_out, refusal, visitors


@pytest.fixture
def results(finished_run):
    return json.loads((finished_run / "results.json").read_text())


@pytest.fixture
def page(finished_run, tmp_path):
    def written(results, more_metrics=()):
        metrics = [*read_metrics(finished_run), *more_metrics]
        dataset = load_run(finished_run).dataset
        write_page(tmp_path / "page.html", results, metrics, dataset, [], True)
        return (tmp_path / "page.html").read_text()

    return written


def test_every_baseline_is_tuned_and_the_lead_is_over_the_best(results):
    assert {name: set(own["settings"]) for name, own in results["baselines"].items()} == {
        name: set(GRIDS[name]) for name in NAMES
    }
    for metric, lead in results["leads"].items():
        ours, *theirs = (results["test"][name][metric] for name in (results["best"], *NAMES))
        assert lead["low"] <= lead["difference"] == pytest.approx(ours - max(theirs))
    beyond = results["beyond_accuracy"]
    assert beyond["popularity"]["novelty@10"] < beyond["recent"]["novelty@10"]
    assert results["prices"] == {"column": "price", "priced_share": 1}


def test_lists_of_only_new_items_are_scored_as_the_export_would_score_them(
    results, tested_model, shop, page, finished_run
):
    log = pd.read_csv(shop.log, dtype={"item": str})
    past, test = held_out(log, finished_run)
    bought = test[test.action == "purchase"]
    seen = set(zip(past.user, past.item, strict=True))
    unseen = bought[[pair not in seen for pair in zip(bought.user, bought.item, strict=True)]]
    found = tested_model.evaluate(past, unseen[unseen.user.isin(past.user)], deny_seen=True)
    new = results["new_items"]
    assert 0 < new["users"] == found["users"] < results["test_users"]
    assert new["test"][results["best"]]["ndcg@10"] == pytest.approx(found["ndcg@10"], abs=0.02)
    assert set(new["leads"]) == set(NAMES) - {"recent"}
    assert all(own["settings"]["drops_seen"] for own in new["baselines"].values())
    assert f"for the {new['users']} users who bought something new" in page(results)
    assert "are not tested: why." in page(results | {"new_items": {"left_out": "why"}})


@pytest.mark.parametrize(
    ("low", "high", "verdict", "bold"),
    [
        (0.01, 0.05, "Serve this model.", ["policy"]),
        (-0.01, 0.05, "only in an A/B test", []),
        (-0.05, -0.01, "Keep the baseline, recent", ["baseline"]),
    ],
)
def test_the_page_opens_with_what_to_do_and_only_a_clear_lead_is_bold(
    results, page, low, high, verdict, bold
):
    for lead in results["leads"].values():
        lead |= {"low": -1, "high": 1}
    results["leads"]["ndcg@10"] |= {"low": low, "high": high, "against": "recent"}
    results["test"][results["best"]]["ndcg@10"], results["test"]["recent"]["ndcg@10"] = 0.25, 0.75
    text = page(results)
    assert verdict in re.search("<h2>(.*)</h2>", text)[1]
    who = {0.25: "policy", 0.75: "baseline"}
    assert [who[float(figure)] for figure in re.findall("<b>(.*?)</b>", text)] == bold


def test_the_page_marks_the_export_and_names_an_own_reward_in_its_own_colour(results, page):
    own = [{"stage": "grpo", "step": 2, "reward/own/margin": 0.5}]
    text = page(results, own)
    assert f"exported: supervised step {results['validation']['sl']['step']}" in text
    (parts,) = [figure for figure in text.split("<figure") if "Reward parts" in figure]
    assert "distinct endings" in parts and "length" not in parts
    assert text.count('class="ring"') == 1
    (chart,) = [figure for figure in text.split("<figure") if "color: var(--c4)" in figure]
    assert "Your reward: margin" in chart
    assert set(results["trajectories"]["sl"]) - set(labels.MEASURES) == {
        f"share/{action}" for action in ("click", "favorite", "cart", "purchase")
    }


def test_the_last_checkpoint_is_not_said_to_have_won_validation():
    validation = {"sl": {"step": 8, "ndcg@10": 0.3}, "grpo": {"step": 6, "ndcg@10": 0.2}}
    said = decision.choice_sentence("grpo", validation, why_last="last")
    assert "GRPO step 6, because it is the last" in said and "best" not in said
    assert "because it had the best" in decision.choice_sentence("sl", validation, why_last=None)


@pytest.mark.parametrize(
    ("scores", "steps", "said"),
    [
        ([0.1, 0.2, 0.3], 12, "ran all of its 12 steps. It was still improving"),
        ([0.1, 0.3, 0.3], 12, "no longer improving"),
        ([0.1], 4, "was stopped at step 4. It had too few validations"),
    ],
)
def test_a_stage_says_why_it_ended_and_whether_it_was_improving(finished_run, scores, steps, said):
    run = load_run(finished_run)
    progress = run.checkpoints.progress()
    progress.steps["sl"] = steps
    rows = [
        {"stage": "sl", "step": 4 * n, "validation/ndcg@10": x} for n, x in enumerate(scores, 1)
    ]
    ending = _ending(run, progress, rows, "sl")
    assert said in decision.training_sentences({"training": {"sl": ending}})[0]


def test_narrow_intervals_get_enough_digits():
    assert labels.decimals([(0.2, 0.3)]) == 3 and labels.decimals([(0.0018, 0.0024)]) == 4
    assert labels.gain_label({"difference": 0.01, "low": 0.0002, "high": 0.02}).count("0.0002") == 1


@pytest.fixture
def perfect_run(finished_run, results, tmp_path):
    """A run of the same test whose export has every purchase first."""
    (folder := tmp_path / "perfect").mkdir()
    shutil.copy(finished_run / "results.json", folder)
    stored = StoredRanks.read(finished_run / RANKS_FILE)
    first_of_user = np.searchsorted(stored.user, stored.user)
    stored.ranks[results["best"]] = (np.arange(len(stored.user)) - first_of_user).astype(np.int32)
    stored.write(folder / RANKS_FILE)
    return folder


def test_runs_are_paired_with_the_first(finished_run, perfect_run, results, capsys):
    first, second, baseline = rows = recpilot_jax.compare_runs([finished_run, perfect_run])
    assert first["ndcg@10"] == results["test"][results["best"]]["ndcg@10"]
    assert (first["low"], first["high"], second["ndcg@10"]) == (0, 0, pytest.approx(1))
    assert 0 < second["low"] < second["difference"] == pytest.approx(1 - first["ndcg@10"])
    lead = results["leads"]["ndcg@10"]
    assert (baseline["method"], baseline["low"]) == (lead["against"], pytest.approx(-lead["high"]))
    at_five = recpilot_jax.compare_runs([finished_run, perfect_run], k=5)[0]
    assert at_five["recall@5"] == results["test"][results["best"]]["recall@5"]

    compare.main([str(finished_run), str(perfect_run), "--json"])
    assert json.loads(capsys.readouterr().out) == rows
    compare.main([str(finished_run), str(perfect_run)])
    assert re.search(r"perfect .* 1\.0000 .* clearly better", capsys.readouterr().out)


def test_runs_that_cannot_be_paired_are_refused(finished_run, perfect_run, results, tmp_path):
    assert "at least two" in refusal(compare, finished_run)
    assert "not a finished run" in refusal(compare, finished_run, tmp_path)
    assert "EvaluationConfig.k=11" in refusal(compare, finished_run, perfect_run, "--k=11")
    with pytest.raises(RecPilotError, match="a list of run folders"):
        recpilot_jax.compare_runs(str(finished_run))
    unseen = copy.deepcopy(results)
    unseen["protocol"]["deny_seen"] = True
    (perfect_run / "results.json").write_text(json.dumps(unseen))
    assert "deny_seen" in refusal(compare, finished_run, perfect_run)
    ranks = perfect_run / RANKS_FILE
    StoredRanks.read(ranks)._replace(test_digest=b"other").write(ranks)
    assert "different users or purchases" in refusal(compare, finished_run, perfect_run)
    ranks.write_bytes(b"cut short")
    assert "is damaged" in refusal(compare, finished_run, perfect_run)
    ranks.unlink()
    assert "Run `evaluate --run_dir" in refusal(compare, finished_run, perfect_run)


@pytest.mark.slow
@pytest.mark.longest
def test_a_run_follows_a_teams_own_protocol_and_its_export_agrees(shop, tiny_flags, tmp_path):
    log = pd.read_csv(shop.log, dtype={"item": str})
    log["part"] = pd.qcut(log.time, [0, 0.6, 0.8, 1], ["train", "validation", "test"])
    log.loc[log.user == log[log.action == "purchase"].user.iloc[-1], "part"] = "test"
    run = recpilot_jax.fit(
        log,
        tmp_path,
        gin_files=[tiny_flags[0].removeprefix("--gin_file=")],
        columns={"split": "part"},
        settings={"GRPO_STEPS": 0, "EvaluationConfig.k": 25, "EvaluationConfig.deny_seen": True},
    )
    past, test = log[log.part != "test"], log[log.part == "test"]
    found = run.model.evaluate(past, test, k=25, deny_seen=True)
    assert (
        found["users"]
        == run.results["test_users"]
        == test[test.action == "purchase"].user.nunique()
    )
    assert found["users_without_history"] == run.results["protocol"]["users_without_history"] > 0
    expected = run.results["test"]["sl"] | run.results["beyond_accuracy"]["sl"]
    for metric in ("recall@25", "ndcg@25", "coverage@25", "novelty@25"):
        assert found[metric] == pytest.approx(expected[metric], rel=0.02) and found[metric] > 0
    for kinds in run.results["recall_by_kind"].values():
        assert kinds["seen before"] == 0
    assert "Its test NDCG@25 is" in (tmp_path / "summary.html").read_text()


def test_with_no_reward_of_ones_own_grpo_is_exported_with_the_very_same_list(finished_run, results):
    _, _, best = load_run(finished_run).trained()
    is_same = jax.tree.map(np.array_equal, best["sl"], best["grpo"])
    assert {name for name in is_same if not jax.tree.all(is_same[name])} == set(
        CausalNetwork.decoder_weights
    )
    assert results["best"] == "grpo" and results["test"]["grpo"] == results["test"]["sl"]
    assert "its list is the supervised one" in decision.grpo_sentences(results)[0]
    for stage in ("sl", "grpo"):
        for reward, measure in (("outcome", "ends_in_real_purchase"), ("steps", "steps")):
            expected = results["trajectories"][stage][measure]
            assert results["rewards"][reward][stage] == pytest.approx(expected)


def test_the_page_lists_what_looks_wrong_in_the_data(finished_run, results, tmp_path):
    dataset = load_run(finished_run).dataset
    dataset.summary["warnings"] = [{"problem": "7 rows are <guests>.", "remedy": "--keep helps."}]
    page, metrics = tmp_path / "page.html", read_metrics(finished_run)
    write_page(page, results, metrics, dataset, [], True)
    assert "<td>7 rows are &lt;guests&gt;.</td><td>--keep helps.</td>" in page.read_text()


def test_new_visitors_are_tested_and_their_figure_is_given_apart(
    tiny_flags, shop, stand_in_network, tmp_path, capsys
):
    log = pd.read_csv(shop.log, dtype={"item": str})
    log["user"] = log.user.mask(log.user > "made-up-0029", visitors(shop).user)
    run = recpilot_jax.fit(log, tmp_path, gin_files=[tiny_flags[0].partition("=")[2]])
    results, parts = run.results, [run.results[x] for x in ("new_visitors", "returning_users")]
    assert parts[0]["users"] == results["protocol"]["users_without_history"] > 0
    for method in ("sl", "recent"):
        total = sum(part["users"] * part["test"][method]["ndcg@10"] for part in parts)
        assert total / results["test_users"] == pytest.approx(results["test"][method]["ndcg@10"])
    said = f"{parts[0]['users']} new visitors, who have no history"
    assert said in capsys.readouterr().out and said in (tmp_path / "summary.html").read_text()
