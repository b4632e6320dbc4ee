"""Measures the fast shoppers' page views a second, alone and with a recommender."""

import argparse
import statistics
import time

import numpy as np
from timing import machine

from recpilot_jax.catalogue.items import read_attributes
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.reading.formats import named_format
from recpilot_jax.simulation.environment import Layout, Shop
from recpilot_jax.simulation.recommenders import trained
from recpilot_jax.simulation.shoppers.fast import FastShoppers
from recpilot_jax.simulation.shoppers.tastes import fit_tastes
from recpilot_jax.simulation.visits import VisitRunner
from recpilot_jax.simulation.world import Part
from recpilot_jax.simulation.world_reading import read_world

REPEATS, VISITS = 7, 3


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, metavar="LOG")
    parser.add_argument("--format", default="default")
    parser.add_argument("--items", required=True, metavar="CATALOGUE")
    flags = parser.parse_args()
    layout = named_format(flags.format)
    world = read_world(flags.data, layout, read_attributes(flags.items, layout), 0)
    members, history = world.members(None), world.parts[Part.RECOMMENDER]
    shop = Shop(world, FastShoppers(world, members, fit_tastes(world)), history, Layout())
    mf, rng = next(trained.mf(world.matrix(history), 0)), np.random.default_rng(0)

    def alone(seed: int) -> float:
        """Shows random pages, and counts the views of the shoppers who have not left."""
        views = 0
        for visit in range(VISITS):
            options = {"next_visit": visit > 0}
            observation, _ = shop.reset(seed=None if visit else seed, options=options)
            while present := int(observation["present"].sum()):
                views += present
                observation, *_ = shop.step(rng.integers(world.logged_items, size=shop.page_shape))
        return views

    def with_mf(seed: int) -> float:
        return VisitRunner(shop, history).run("mf", mf, VISITS, seed).measures["turns"].sum()

    print(f"{len(members):,} shoppers, {len(world.item_ids):,} items, on {machine()}")
    for name, run in {"Random pages": alone, "MF, keeping the log": with_mf}.items():
        run(REPEATS)
        rates = []
        for seed in range(REPEATS):
            began = time.perf_counter()
            rates.append(run(seed) / (time.perf_counter() - began))
        print(
            f"{name}: {statistics.median(rates):,.0f} a second "
            f"({min(rates):,.0f} to {max(rates):,.0f})"
        )


if __name__ == "__main__":
    main()
