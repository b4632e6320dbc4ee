"""Compares each report's pick with the policy's first item, by the made-up demo shop's own rules.

Each shopper's history ends before a held-out session, where the generator knows their hidden state.
"""

import argparse
import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from demo_ceiling import days_of, hidden_states, purchase_chances
from studies.tables import difference, figure, table

import recpilot_jax
from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.demo_shop import DAY, SHOPPERS, write_demo_shop
from recpilot_jax.data.demo_shop.products import APPLIANCES, make_products
from recpilot_jax.data.demo_shop.visits import liking_of
from recpilot_jax.data.prepare import prepare
from recpilot_jax.data.split import Role
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.records.schema import RecordToReport
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.memory import Memory

DRAWS = 500


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="an export that was trained on the demo")
    parser.add_argument("--on", choices=["validation", "test"], default="test")
    flags, products = parser.parse_args(argv), make_products(0)
    numbers = {row["item"]: number for number, row in enumerate(products.rows)}
    with tempfile.TemporaryDirectory() as scratch:
        shop = write_demo_shop(Path(scratch, "shop"))
        dataset = prepare(shop, Path(scratch, "data"), DataConfig())
        held_out = HeldOut(dataset, Role[flags.on.upper()])
        users = [dataset.user_ids[user] for user in dataset.user[held_out.sessions]]
        days = pd.Series(days_of(dataset, held_out.sessions), users)
        log = pd.read_csv(shop.log, dtype={"item": str})
        earlier = log[log.time // DAY < log.user.map(days)]
        records = recpilot_jax.load(flags.model).recommend_log(earlier, reasons=True)
        fields = pd.read_csv(shop.catalogue, dtype=str, na_filter=False).set_index("item")
        agent = Agent(Catalogue(fields.to_dict("index")), Memory(Path(scratch, "memory.sqlite")))
        pairs = {}
        for record in map(RecordToReport.model_validate, records):
            report = asyncio.run(agent.write(agent.order(record)))
            pairs[record.user] = numbers[report.top_pick.item], numbers[record.candidates[0].item]
        states = hidden_states(held_out, products, 0, SHOPPERS)
    states = states.take(np.flatnonzero([user in pairs for user in users]))
    items = np.array([pairs[user] for user in users if user in pairs])
    chances = np.take_along_axis(purchase_chances(products, states, DRAWS), items, axis=1)
    are_appliances = (items < APPLIANCES).all(axis=1)
    liking = liking_of(products, states, items)[are_appliances]
    found = {"Liking of an appliance": liking, "Chance that the next visit buys it": chances}
    rows = [
        [name, f"{len(own):,}", *map(figure, own.mean(axis=0)), difference(*own.T)]
        for name, own in found.items()
    ]
    print(f"The pick is not the policy's first for {np.mean(items[:, 0] != items[:, 1]):.0%}.\n")
    print(table(["Made-up shoppers", "Number", "The pick", "The first", "The pick's lead"], rows))


if __name__ == "__main__":
    main()
