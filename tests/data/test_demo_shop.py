import hashlib

import numpy as np
import pandas as pd
import pytest

from recpilot_jax import RecPilotError
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.demo_shop import SHOPPERS, visits, write_demo_shop
from recpilot_jax.data.demo_shop.products import ADD_ONS, FIRST_DAY, KINDS, make_products
from recpilot_jax.data.prepare import prepare
from recpilot_jax.data.split import Role
from tests.fixtures import DAY, contents

SUPPLIES = [add_on.name for add_on in ADD_ONS if np.isfinite(add_on.lasts)]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_demo_shop(tmp_path_factory.mktemp("demo"))


@pytest.fixture(scope="module")
def events(demo):
    log, items = (pd.read_csv(path, dtype={"item": str}) for path in (demo.log, demo.catalogue))
    log = log.merge(items, on="item", how="left").assign(day=log.time // DAY - FIRST_DAY)
    return log.assign(is_appliance=log.category.isin(list(KINDS)))


@pytest.fixture(scope="module")
def purchases(events):
    return events[events.action == "purchase"]


def after(purchases, kind, category):
    """The purchases in a category by those who had bought a kind of appliance, with its columns."""
    later, first = (purchases[purchases.category == name] for name in (category, kind))
    pairs = later.merge(first, on="user", suffixes=("", "_owned"))
    return pairs[pairs.day >= pairs.day_owned]


def test_the_appliance_shop_of_the_tests_never_changes(shop):
    digest = hashlib.sha256(shop.log.read_bytes() + shop.catalogue.read_bytes())
    assert digest.hexdigest() == "f6a4f7405b97a0b4f08487319a28243e1d1eeed1b8bf9fb1334df3e88f31222a"


def test_the_demo_keeps_the_appliance_shops_rows_ids_and_columns(demo, shop, events):
    assert demo.catalogue.read_bytes().startswith(shop.catalogue.read_bytes())
    assert list(events.columns[:4]) == ["user", "item", "action", "time"]
    assert set(events.user) == {f"made-up-{number:04}" for number in range(SHOPPERS)}
    assert events.time.is_monotonic_increasing
    assert events[["title", "category", "brand", "price"]].notna().all(axis=None)


def test_the_seed_decides_the_files(demo, tmp_path):
    write_demo_shop(tmp_path)
    assert contents(tmp_path) == contents(demo.log.parent)
    assert write_demo_shop(tmp_path, seed=1).log.read_bytes() != demo.log.read_bytes()


def test_the_demo_is_small_labelled_and_has_enough_held_out_buyers(demo, events, tmp_path):
    dataset = prepare(demo, tmp_path / "data", DataConfig())
    assert dataset.made_up and not dataset.summary["warnings"] and len(events) < 100_000
    assert min(len(dataset.sessions(role)) for role in (Role.VALIDATION, Role.TEST)) >= 500
    assert len(dataset.user) == events.groupby(["user", "day"]).ngroups


def test_many_sessions_compare_appliances_over_several_visits(events):
    compared = events[events.is_appliance]
    assert (
        compared.groupby(["user", "day"]).ngroups > 0.45 * events.groupby(["user", "day"]).ngroups
    )
    assert (compared.groupby(["user", "category"]).day.nunique() > 1).mean() > 0.75


def test_nobody_returns_to_a_kind_of_appliance_or_an_accessory_that_they_bought(events, purchases):
    assert not purchases[~purchases.category.isin(SUPPLIES)].duplicated(["user", "category"]).any()
    bought = purchases[purchases.is_appliance][["user", "category", "time"]]
    seen = events.merge(bought, on=["user", "category"], suffixes=("", "_bought"))
    assert (seen.time <= seen.time_bought).all()


def test_a_dryer_follows_a_washing_machine(purchases):
    def soon(kind):
        pairs = after(purchases, kind, "tumble dryer")
        return (pairs.day - pairs.day_owned < 50).sum() / (purchases.category == kind).sum()

    assert soon("washing machine") > 0.3 > 5 * soon("microwave")


@pytest.mark.parametrize("add_on", ADD_ONS, ids=lambda add_on: add_on.name)
def test_an_add_on_fits_the_appliance_that_was_bought(purchases, add_on):
    pairs = after(purchases, add_on.kind, add_on.name)
    assert len(pairs) > 20
    assert (pairs.brand == pairs.brand_owned).all() == add_on.fits_brand
    if add_on.features:
        assert pairs[f"{KINDS[add_on.kind].feature}_owned"].isin(add_on.features).all()


def test_supplies_run_out_at_each_households_own_pace(purchases):
    supplies = purchases[purchases.category.isin(SUPPLIES)]
    gap = -supplies.groupby(["user", "category"]).day.diff(-1)
    assert gap.quantile(0.05) > 20
    is_large = supplies.title.str.contains("large")
    detergent = supplies.category == "laundry detergent"
    assert gap[detergent & is_large].median() > 1.3 * gap[detergent & ~is_large].median()
    paces = np.log(gap / (1 + is_large)).groupby([supplies.user, supplies.category]).median()
    assert paces.unstack().corr().loc["laundry detergent", "dishwasher tablets"] > 0.4


def test_products_are_launched_and_best_sellers_change(events, purchases):
    products = make_products(0)
    weeks = np.isinf(products.appeal).sum(axis=0)
    launch = pd.Series(7 * weeks, [row["item"] for row in products.rows])
    assert (launch > 365).sum() > 30 and (events.day >= events.item.map(launch)).all()
    sold = purchases[purchases.is_appliance]

    def agreement(halves):
        return pd.crosstab(sold.item, halves).corr().iloc[0, 1]

    assert agreement(sold.day < 365) < agreement(sold.day % 2) - 0.1


def test_blocks_hold_different_shoppers(tmp_path, monkeypatch):
    monkeypatch.setattr(visits, "SHOPPERS_IN_A_BLOCK", 10)
    log = pd.read_csv(write_demo_shop(tmp_path, shoppers=21).log)
    assert log.groupby("user").time.min().floordiv(DAY).nunique() > 15
    assert log.user.nunique() == 21 and log.time.is_monotonic_increasing


def test_a_shop_needs_a_shopper(tmp_path):
    with pytest.raises(RecPilotError, match="must be above 0"):
        write_demo_shop(tmp_path, shoppers=0)
