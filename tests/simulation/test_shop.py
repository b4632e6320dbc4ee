"""With a shop's shoppers, on a made-up grocer."""

import re
from pathlib import Path

import duckdb
import numpy as np
import pytest

import recpilot_jax
from recpilot_jax import simulate
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.simulation.shoppers.habits import fit_habits
from recpilot_jax.simulation.world import Interactions, Part, World
from recpilot_jax.simulation.world_reading import Setting, read_world
from tests.fixtures import refusal
from tests.simulation.cinema import results
from tests.simulation.grocer import staples


def test_a_shop_holds_out_its_last_days_and_never_cuts_a_visit(grocery):
    days = {part: grocery.days(own.time) for part, own in grocery.parts.items()}
    assert max(days[Part.RECOMMENDER].max(), days[Part.SHOPPER].max()) < days[Part.VALIDATION].min()
    assert days[Part.VALIDATION].max() < days[Part.TEST].min()
    visits = [set(zip(own.user, days[part], strict=True)) for part, own in grocery.parts.items()]
    assert sum(map(len, visits)) == len(set().union(*visits))


def test_viewers_can_be_split_by_time(files):
    world = read_world(files[0], LogFormat(), None, 0, setting=Setting(split="time"))
    for user in range(len(world.user_ids)):
        validation, test = (world.parts[x].of(user).time for x in (Part.VALIDATION, Part.TEST))
        assert world.past.of(user).time.max() < validation.min() <= validation.max() < test.min()


def test_habits_find_each_shoppers_staples_basket_and_pace(grocery):
    habits = fit_habits(grocery)
    for user in range(1, 60, 2):
        likeliest = habits.own_items[user, np.argsort(-habits.own_rates[user])[:4]]
        assert {grocery.item_ids[item] for item in likeliest} <= set(staples(user))
    assert habits.basket[2::3].mean() > habits.basket[::3].mean() + 1
    assert habits.comes_back[1::2].mean() > habits.comes_back[::2].mean() + 0.2
    assert habits.prices.tolist() == [1 + int(item) % 9 for item in grocery.item_ids]


def test_habits_know_nothing_of_what_the_test_days_bought(grocery):
    is_test = grocery.pairs.time >= grocery.parts[Part.TEST].time.min()
    moved = grocery.pairs._replace(item=(grocery.pairs.item + is_test) % grocery.logged_items)
    kept = {name: getattr(grocery, name) for name in World.__dataclass_fields__}
    other = fit_habits(World(**kept | {"pairs": Interactions(*moved)}))
    for name in ("own_rates", "popularity", "basket", "comes_back"):
        np.testing.assert_array_equal(getattr(other, name), getattr(fit_habits(grocery), name))


def test_simulated_visits_are_like_the_real_ones(shop_flags):
    found = results("realism", *shop_flags, "--recommender=nothing", "--visits=4")
    for name in ("basket_size", "repeat_share", "spend"):
        assert found["measures"]["nothing"][name]["ratio"] == pytest.approx(1, abs=0.15)
    assert "every visit converts" in Path("out/index.html").read_text()


def test_compare_speaks_of_a_shop_and_pairs_each_with_the_best(shop_flags):
    names = "nothing", "buy_again", "random"
    found = results("compare", *shop_flags, *(f"--recommender={name}" for name in names))
    assert found["best"] == "buy_again" and list(found["less_the_best"]) == ["nothing", "random"]
    assert found["less_the_best"]["nothing"]["spend"]["high"] < 0
    page = Path("out/index.html").read_text()
    assert not re.search("(?i)watched|minutes", page)
    assert page.index("buy_again is clearly the best") < page.index("These are assumed")
    ((again,),) = (
        duckdb.sql("""SELECT count(*) FROM (FROM 'out/logs/nothing.parquet' WHERE simulated)
        SEMI JOIN 'out/history.parquet' USING ("user", item)""").fetchall()
    )
    assert again > 0


def test_the_environment_sells_the_same_item_again_and_counts_the_money(grocer_files):
    shop = recpilot_jax.simulated_shop(grocer_files[0], shopper="shop", pages=1)
    page = np.array([[shop.item_ids.index(x) for x in staples(n)[:4]] for n in range(60)])
    prices, sold = np.array([1 + int(item) % 9 for item in shop.item_ids]), []
    for seed in (0, None):
        shop.reset(seed=seed)
        observation, _, is_over, _, info = shop.step(page)
        sold.append(observation["did"][..., -1])
        assert is_over and info["spend_on_pages"] == pytest.approx((prices[page] * sold[-1]).sum(1))
    assert (sold[0] & sold[1]).any() and (info["spend"] > info["spend_on_pages"]).any()


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--study=fidelity"], "not for --shopper shop"),
        (["--study=realism", "--shopper=fast"], "needs --shopper shop"),
        (["--study=compare", "--shopper=fast", "--recommender=buy_again"], "needs --shopper shop"),
        (["--study=compare", "--shopper=fast", "--price_column=x"], "Only --shopper shop"),
        (["--study=compare", "--price_column=cost"], "prices in a column 'cost'"),
        (["--study=compare", "--sessions=day"], "leave out --sessions"),
        (["--study=compare", "--steps=3"], "Only the retention study"),
        (["--study=retention", "--steps=0"], "above 0"),
        (["--study=retention", "--recommender=mf"], "takes no --recommender"),
    ],
)
def test_flags_that_do_not_fit_a_shop_are_named(shop_flags, more, cause):
    assert cause in refusal(simulate, *shop_flags, "--out=out", *more)
