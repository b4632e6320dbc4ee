"""Prints the best NDCG@10 that the made-up demo shop's own rules allow on its test sessions.

The oracle knows each shopper's hidden state before the test session, with its date, and not the
session's random draws. It ranks items by how often the generator buys them from that state.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

import recpilot_jax
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.demo_shop import DAY, SHOPPERS, USER_PREFIX, write_demo_shop
from recpilot_jax.data.demo_shop.households import Households
from recpilot_jax.data.demo_shop.products import FIRST_DAY, KINDS, Products, make_products
from recpilot_jax.data.demo_shop.visits import PURCHASE, blocks_of_visits, visit
from recpilot_jax.data.prepare import Source, prepare
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.errors import require
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.model.recommender import Recommender

K, VISITS_AT_ONCE = 10, 50_000


def days_of(dataset: Dataset, sessions: Rows) -> Rows:
    """Returns each session's day, counted from 1970."""
    return dataset.timeline.day[dataset.span(sessions)[0]]


def hidden_states(held_out: HeldOut, products: Products, seed: int, shoppers: int) -> Households:
    """Replays the generator, and returns the shopper's state before each held-out session."""
    dataset, sessions = held_out.dataset, held_out.sessions
    users = (dataset.user_ids[user] for user in dataset.user[sessions])
    wanted = np.array([int(user.removeprefix(USER_PREFIX)) for user in users])
    day, place = np.full((2, shoppers), -1)
    day[wanted], place[wanted] = days_of(dataset, sessions) - FIRST_DAY, np.arange(len(wanted))
    parts = [
        state.take(np.flatnonzero(state.day == day[state.shopper]))
        for block in blocks_of_visits(products, seed, shoppers)
        for state, _ in block
    ]
    found = Households._make(map(np.concatenate, zip(*parts, strict=True)))
    require(len(found.shopper) == len(wanted), "The sessions are not those of this demo shop.")
    return found.take(np.argsort(place[found.shopper]))


def purchase_chances(
    products: Products, households: Households, draws: int
) -> Float[np.ndarray, "users items"]:
    """Estimates the chance that each shopper's next visit buys each item, from `draws` visits."""
    random = np.random.default_rng(0)
    counts = np.zeros((len(households.shopper), len(products.rows)))
    for first in range(0, len(counts) * draws, VISITS_AT_ONCE):
        user = np.arange(first, min(first + VISITS_AT_ONCE, len(counts) * draws)) // draws
        (row, item, action), _ = visit(products, households.take(user), random)
        np.add.at(counts, (user[row[action == PURCHASE]], item[action == PURCHASE]), 1)
    return counts / draws


def oracle_lists(held_out: HeldOut, seed: int, shoppers: int, draws: int) -> Ranked:
    products = make_products(seed)
    chances = purchase_chances(products, hidden_states(held_out, products, seed, shoppers), draws)
    numbers = {item: number for number, item in enumerate(held_out.dataset.item_ids)}
    in_dataset = np.array([numbers.get(row["item"], -1) for row in products.rows])
    return in_dataset[np.argsort(-chances, axis=1, kind="stable")[:, :K]]


def same_kind_first(model: Recommender, shop: Source, since: int) -> pd.Series:
    """Says of each shopper who has just bought an appliance whether its kind heads their list.

    The shoppers are those who buy an appliance on or after the day `since`, and a history ends
    with the last session that does.
    """
    log = pd.read_csv(shop.log, dtype={"item": str})
    category = pd.read_csv(shop.catalogue, dtype=str).set_index("item").category
    events = log.assign(day=log.time // DAY, kind=log.item.map(category))
    buys = (events.action == "purchase") & events.kind.isin(list(KINDS)) & (events.day >= since)
    last = events[buys].groupby("user").last()
    first = model.top_items(log[events.day <= events.user.map(last.day)], k=1).set_index("user")
    return first.item.map(category).reindex(last.index) == last.kind


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", metavar="EXPORT", help="also check this model's first items")
    parser.add_argument("--shoppers", type=int, default=SHOPPERS)
    parser.add_argument("--seed", type=int, default=0, help="of the shop")
    parser.add_argument("--draws", type=int, default=2000, help="visits drawn for each shopper")
    flags = parser.parse_args(argv)
    require(flags.draws > 0, f"--draws must be above 0, not {flags.draws}.")
    model = recpilot_jax.load(flags.model) if flags.model else None
    with tempfile.TemporaryDirectory() as scratch:
        shop = write_demo_shop(Path(scratch, "shop"), flags.seed, flags.shoppers)
        dataset = prepare(shop, Path(scratch, "data"), DataConfig())
        test = HeldOut(dataset, Role.TEST)
        ndcg = test.score(oracle_lists(test, flags.seed, flags.shoppers, flags.draws))[f"ndcg@{K}"]
        figures = {"oracle": float(ndcg.mean())}
        print(
            f"The oracle's NDCG@{K} on {len(ndcg):,} made-up test users: {ndcg.mean():.3f} "
            f"± {1.96 * ndcg.std() / np.sqrt(len(ndcg)):.3f}"
        )
        if model:
            since = int(days_of(dataset, dataset.sessions(Role.TRAIN)).max()) + 1
            is_same = same_kind_first(model, shop, since)
            figures["same_kind_first"] = float(is_same.mean())
            print(
                f"Of {len(is_same):,} shoppers who have just bought an appliance, after the "
                f"training days, {is_same.mean():.1%} get that kind of appliance first."
            )
    return figures


if __name__ == "__main__":
    main()
