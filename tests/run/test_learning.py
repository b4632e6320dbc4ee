"""The default network must learn a rule that neither popularity nor the user's past can give."""

from unittest import mock

import numpy as np

from recpilot_jax.data.split import Role
from recpilot_jax.evaluation.config import EvaluationConfig
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.evaluation.tuning import TunedBaselines
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.setup.gin_config import GinSettings, as_bindings
from recpilot_jax.run.setup.opening import create_or_resume
from recpilot_jax.run.training.trainer import Trainer
from tests.fixtures import DAY

ITEMS, USERS, DAYS = 60, 300, 6
SETTINGS = {
    "SL_STEPS": 150,
    "BATCH_SIZE": 16,
    "SupervisedConfig.validate_every": 150,
    "SupervisedConfig.learning_rate": 0.01,
    "CandidateConfig.follower_weight": 0.0,
    "PolicyConfig.width": 32,
    "PolicyConfig.dropout": 0.1,
    "PolicyConfig.history_length": 32,
    "PolicyConfig.memory_slots": 4,
    "PolicyConfig.encoder_slots": 4,
    "PolicyConfig.session_length": 6,
}


def made_up_log():
    """Each day a user buys the partner of the last item that they clicked the day before."""
    random = np.random.default_rng(0)
    partner = random.permutation(ITEMS)
    for user in range(USERS):
        clicked = random.integers(ITEMS, size=(DAYS + 1, 2))
        for day in range(1, DAYS + 1):
            time = (20_000 + day) * DAY
            yield user, partner[clicked[day - 1, -1]], "purchase", time
            yield from ((user, x, "click", time + n) for n, x in enumerate(clicked[day], 1))


def test_the_default_network_beats_popularity_and_recent_by_learning(prepared, tmp_path):
    dataset = prepared(list(made_up_log()))
    config, test = (
        GinSettings(["sl.gin"], as_bindings(SETTINGS)).config(),
        HeldOut(dataset, Role.TEST),
    )
    with create_or_resume(tmp_path / "run", dataset, config) as (run, _):
        trainer = Trainer(run, evaluator := Evaluator(run), mock.Mock())
        trainer.train()
    lists, _ = TunedBaselines(
        dataset, EvaluationConfig(), ("popularity", "recent", "item_knn")
    ).lists(test)
    counting = [test.score(ranked)["ndcg@10"].mean() for ranked in lists.values()]
    ours = test.score(evaluator.ranker.rank(trainer.best["sl"], test.sessions))["ndcg@10"].mean()
    assert len(counting) == 3 and ours > max(counting) + 0.2
