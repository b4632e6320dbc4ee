"""Replays shoppers' days through the built-in writer, and ranks each real purchase.

Each day gets a report, and then its feedback. A day is one on which the shopper did something.
"""

import argparse
import asyncio
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from report_studies.diaries import SETS, Day, create_shop

from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.reading.catalogue import read_fields
from recpilot_jax.data.reading.formats import named_format
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.evolution import Feedback, learn
from recpilot_jax.reports.memory import Memory
from recpilot_jax.reports.scoring import Rubric, ndcg

Gains = Float[np.ndarray, "shoppers days"]
"""The NDCG@10 of each shopper's days, which is NaN on a day with no purchase."""


async def replay(
    diaries: Sequence[list[Day]], catalogue: Catalogue, rubric: Rubric, evolves: bool
) -> Gains:
    gains = np.full((len(diaries), len(diaries[0])), np.nan)
    with tempfile.TemporaryDirectory() as scratch:
        agent = Agent(catalogue, Memory(Path(scratch, "memory")), rubric=rubric)
        for shopper, diary in enumerate(diaries):
            for number, (record, bought, viewed) in enumerate(diary):
                report = await agent.write(agent.order(record))
                if bought:
                    gains[shopper, number] = ndcg([r.item for r in report.ranking], set(bought))
                if evolves and catalogue.items(viewed):
                    await learn(agent, Feedback(report=report.id, bought=bought, viewed=viewed))
    return gains


def in_policy_order(diaries: Sequence[list[Day]]) -> Gains:
    def gain(day: Day) -> float:
        listed = [candidate.item for candidate in day.record.candidates]
        return ndcg(listed, set(day.bought)) if day.bought else np.nan

    return np.array([list(map(gain, diary)) for diary in diaries])


def difference(gains: Gains, others: Gains) -> str:
    """Formats the mean difference in NDCG, with a 95% interval from resampling shoppers."""
    sums, counts = np.nansum(gains - others, 1), (~np.isnan(gains)).sum(1)
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    low, high = np.percentile(sums[draws].sum(1) / counts[draws].sum(1).clip(1), [2.5, 97.5])
    return f"{sums.sum() / counts.sum():+.4f} ({low:+.4f} to {high:+.4f})"


def compare(diaries: Sequence[list[Day]], catalogue: Catalogue, rubric: Rubric) -> None:
    policy = in_policy_order(diaries)
    still, evolved = (asyncio.run(replay(diaries, catalogue, rubric, on)) for on in (False, True))
    days = policy.shape[1] - 1
    spans = {f"0 to {days // 2}": slice(days // 2 + 1)}
    spans |= {f"{days // 2 + 1} to {days}": slice(days // 2 + 1, None), "All": slice(None)}
    print("| Days of feedback | Purchases | Policy's order | No evolution | Evolution |", end="")
    print(" Gain from evolution | Gain over the policy |\n" + "|---" * 7 + "|")
    for name, span in spans.items():
        own = [gains[:, span] for gains in (policy, still, evolved)]
        cells = [name, f"{(~np.isnan(own[0])).sum():,}", *(f"{np.nanmean(g):.4f}" for g in own)]
        print(
            "|", " | ".join([*cells, difference(own[2], own[1]), difference(own[2], own[0])]), "|"
        )


def tune(diaries: Sequence[list[Day]], catalogue: Catalogue) -> None:
    policy = in_policy_order(diaries)
    print(f"On validation shoppers, the policy's order has {np.nanmean(policy):.4f}.")
    for weight, delta in itertools.product((2, 4, 8, 16, 32), (0.25, 1)):
        gains = asyncio.run(replay(diaries, catalogue, Rubric({}, weight, delta), True))
        print(f"policy_weight {weight:2}, delta {delta:4}: {difference(gains, policy)}", flush=True)


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--data", type=Path, help="the folder of Complete Journey's Parquet files")
    parser.add_argument("--work", type=Path, default="runs/replay", help="default: runs/replay")
    parser.add_argument("--shoppers", type=int, default=200, help="half as many more validate")
    parser.add_argument("--days", type=int, default=14, help="days of feedback; one more is ranked")
    parser.add_argument(
        "--tune", action="store_true", help="try rubrics on the validation shoppers"
    )
    flags = parser.parse_args(argv)
    count = flags.shoppers
    shop = create_shop(
        flags.set, flags.data, flags.work / flags.set, count * 3 // 2, flags.days + 1
    )
    catalogue = Catalogue(read_fields(shop.catalogue, named_format(shop.format)))
    if flags.tune:
        tune(shop.diaries[count:], catalogue)
    else:
        print(f"{SETS[flags.set]}, {count} shoppers, NDCG@10")
        compare(shop.diaries[:count], catalogue, Rubric())


if __name__ == "__main__":
    main()
