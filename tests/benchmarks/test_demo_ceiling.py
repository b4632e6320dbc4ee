import demo_ceiling
import numpy as np
import pandas as pd
import pytest

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.demo_shop import write_demo_shop
from recpilot_jax.data.demo_shop.products import APPLIANCES, make_products
from recpilot_jax.data.demo_shop.visits import blocks_of_visits
from recpilot_jax.data.prepare import prepare
from recpilot_jax.data.split import Role
from recpilot_jax.evaluation.baselines import Baselines
from recpilot_jax.evaluation.protocol import HeldOut

SHOPPERS = 200


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_demo_shop(tmp_path_factory.mktemp("demo"), shoppers=SHOPPERS)


class LastAppliance:
    """A model that lists the last appliance that a user bought, or else always one item."""

    def __init__(self, instead=None):
        self.instead = instead

    def top_items(self, log, k):
        bought = log[(log.action == "purchase") & (log.item < "0900")].groupby("user").last()
        assert (bought.time // 86_400 == log.groupby("user").time.max() // 86_400).all()
        return pd.DataFrame({"user": bought.index, "item": self.instead or bought.item.to_numpy()})


def test_the_oracle_is_far_above_recent_items_and_below_certainty(demo, tmp_path):
    test = HeldOut(prepare(demo, tmp_path / "data", DataConfig()), Role.TEST)
    recent = Baselines(test.dataset).rank("recent", test.sessions, half_life=120)
    oracle = demo_ceiling.main([f"--shoppers={SHOPPERS}", "--draws=200"])["oracle"]
    assert test.score(recent)["ndcg@10"].mean() + 0.2 < oracle < 0.95


def test_the_oracle_does_not_know_the_draws_of_a_first_visit():
    products = make_products(0)
    first = next(next(blocks_of_visits(products, 0, 5))).households
    chances = demo_ceiling.purchase_chances(products, first, 2000)[:, :APPLIANCES]
    np.testing.assert_allclose(chances.sum(axis=1), 0.15 * 0.9, atol=0.03)
    assert chances.max() < 0.05


def test_a_second_appliance_of_the_kind_just_bought_is_counted(demo):
    assert demo_ceiling.same_kind_first(LastAppliance(), demo, since=0).mean() == 1
    assert demo_ceiling.same_kind_first(LastAppliance("0900"), demo, since=0).mean() == 0
