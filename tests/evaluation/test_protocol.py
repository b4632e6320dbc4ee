import jax
import numpy as np
import pytest
from scipy import stats

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.prepare import Source, prepare
from recpilot_jax.data.reading.formats import FORMATS
from recpilot_jax.data.split import Role
from recpilot_jax.evaluation.baselines import NAMES, Baselines
from recpilot_jax.evaluation.metrics import interval, paired, paired_over_seeds
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.learner.mesh import make_mesh
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.run.results.ranker import PolicyRanker
from tests.fixtures import DAY, tiny_policy


def test_metrics_by_hand_with_a_bought_item_that_has_no_token(prepared):
    rows = [("u", item, "click", 0) for item in "abcdefghij"]
    dataset = prepared(rows + [("u", item, "purchase", DAY) for item in "bgz"])
    ranked = np.array([[dataset.item_ids.index(item) for item in "abcdefghij"]])
    ideal = 1 + 1 / np.log2(3) + 1 / 2
    assert HeldOut(dataset, Role.TEST).score(ranked) == {
        "recall@5": pytest.approx([1 / 3]),
        "ndcg@5": pytest.approx([1 / np.log2(3) / ideal]),
        "recall@10": pytest.approx([2 / 3]),
        "ndcg@10": pytest.approx([(1 / np.log2(3) + 1 / 3) / ideal]),
    }


def test_the_interval_covers_the_true_mean_nineteen_times_in_twenty():
    samples = np.random.default_rng(0).random((2000, 400)) < 0.3
    covered = [low <= 0.3 <= high for low, high in map(interval, samples)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def test_pairing_finds_a_small_steady_gain_that_the_separate_intervals_hide():
    random = np.random.default_rng(0)
    theirs = random.random(300)
    ours = theirs + random.normal(0.01, 0.02, 300)
    assert interval(ours)[0] < interval(theirs)[1]
    assert 0 < paired(ours, theirs)["low"] < 0.01 < paired(ours, theirs)["high"] < 0.02
    assert paired(theirs, ours)["high"] < 0


def test_recall_is_split_by_what_the_history_held(prepared):
    rows = [("u", "again", "purchase", 0), ("u", "seen", "click", 0), ("u", "too", "cart", 0)]
    rows += [("v", "seen", "click", 0)]
    dataset = prepared(rows + [("u", i, "purchase", DAY) for i in ("again", "seen", "too", "new")])
    ranked = np.array([[dataset.item_ids.index(item) for item in ("again", "too")]])
    found = HeldOut(dataset, Role.TEST).recall_by_kind(ranked)
    assert found == {"bought before": [1], "seen before": [0.5], "new": [0]}


def test_validation_can_be_capped_to_a_fixed_sample(shop_data):
    first, second = (HeldOut(shop_data, Role.VALIDATION, 20).sessions.tolist() for _ in range(2))
    everyone = shop_data.sessions(Role.VALIDATION).tolist()
    assert first == second != everyone[:20] and len(set(first) & set(everyone)) == 20


def test_a_policy_that_scores_all_items_alike_is_at_chance(prepared):
    # Everyone buys one of the 100 lowest ids, which are also the most clicked.
    rows = [(f"browser {item // 4}", f"{item:03}", "click", 0) for item in range(400)]
    for user in range(100):
        rows += [(user, f"{user:03}", "click", 0), (user, f"{user % 10:03}", "purchase", DAY)]
        rows += [(user, f"{user:03}", "purchase", DAY)]
    dataset = prepared(rows)
    spec, params = tiny_policy(items=400, network="paper")
    test = HeldOut(dataset, Role.TEST)
    examples = Examples(dataset, spec.config, test.sessions)
    ranker = PolicyRanker(spec, CandidateConfig(2, scoring="mean"), examples, make_mesh(), 0)
    ranked = ranker.rank(jax.tree.map(np.zeros_like, params), test.sessions)
    assert (ranked == np.arange(10)).all()
    assert 0 < test.score(ranked)["recall@10"].mean() < 0.1


def test_baselines_by_hand(prepared):
    rows = [("u", "old", "click", 0)] * 3 + [("u", "new", "click", 6 * DAY)]
    rows += [("u", "carted", "cart", 3 * DAY), ("u", "secret", "purchase", 7 * DAY)]
    rows += [("v", "secret", "click", 0), ("w", "new", "click", 0), ("w", "similar", "click", 0)]
    rows += [("v", "seller", "purchase", day * DAY) for day in range(3)]
    dataset = prepared(rows)
    baselines, session = Baselines(dataset), dataset.sessions(Role.TEST)[:1]
    ranked = {n: [dataset.item_ids[i] for i in baselines.rank(n, session)[0, :6]] for n in NAMES}
    assert ranked["recent"][:4] == ["carted", "new", "old", "seller"]
    assert ranked["item_knn"][3:5] == ["similar", "seller"]
    assert ranked["popularity"][0] == "seller"
    assert all(sorted(items) == sorted(dataset.item_ids) for items in ranked.values())


def test_baselines_can_name_the_rare_items_of_a_history_and_no_others(prepared):
    rows = [("u", "common", "click", 0)] * 2 + [("v", "elsewhere", "click", 0)]
    rows += [("u", "rare", "cart", DAY), ("u", "rare", "purchase", 2 * DAY)]
    dataset = prepared(rows, min_item_events=2)
    for name in ("recent", "item_knn"):
        (ranked,) = Baselines(dataset).rank(name, dataset.sessions(Role.TEST))
        assert [dataset.item_ids[item] for item in ranked if item >= 0] == ["rare", "common"]


def test_no_baseline_changes_when_the_test_sessions_do(shop_data):
    sessions = shop_data.sessions(Role.TEST)
    altered = type(shop_data)(shop_data.folder)
    item = altered.timeline.item.copy()
    item[altered.timeline.known_steps(*altered.span(sessions))[1]] = 0
    altered.timeline = altered.timeline._replace(item=item)
    for name in NAMES:
        np.testing.assert_array_equal(
            Baselines(altered).rank(name, sessions), Baselines(shop_data).rank(name, sessions)
        )


def test_recent_on_tmall2014(tmall_log, tmp_path):
    test = HeldOut(
        prepare(
            Source(tmall_log, FORMATS["tmall2014"]), tmp_path, DataConfig(split="last_purchase")
        ),
        Role.TEST,
    )
    scores = test.score(Baselines(test.dataset).rank("recent", test.sessions))
    assert scores["ndcg@10"].mean() == pytest.approx(0.247, abs=0.003)


def test_a_few_users_who_agree_are_no_clear_lead():
    def lead(users):
        return paired(np.full(users, 0.5), np.zeros(users))["low"]

    assert lead(2) < 0 < lead(20) < lead(30) == 0.5


def test_pooled_seeds_that_disagree_widen_an_interval_that_the_users_alone_would_not():
    users = np.random.default_rng(0).random(500) / 2
    theirs, ours = users[None], users + np.array([[0.0], [0.01], [0.05]])
    assert paired(ours.mean(0), users)["low"] == pytest.approx(0.02)
    found, seeds = paired_over_seeds(ours, theirs), stats.ttest_1samp([0, 0.01, 0.05], 0)
    assert (found["low"], found["high"]) == pytest.approx(seeds.confidence_interval())
    assert paired_over_seeds(ours[1:2], theirs) == paired(ours[1], users)
