"""Measures the rows that a shop shows: what a filter costs, and how alike similar items are."""

import argparse
import functools
import statistics
import time
from pathlib import Path

import numpy as np

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.storage.caches import keep_compiled_programs

ROUNDS, EVENTS, RE_RANKED, PAGES = 60, 100, 200, 2000


def costs(predictor: Predictor, column: str) -> dict[str, float]:
    """Returns the median seconds of one list, as `serve` makes it from a parsed request."""
    ids, random, actions = predictor.index.ids, np.random.default_rng(0), predictor.card.actions
    resolver, runner = predictor.resolver, predictor.runner
    assert resolver.columns is not None
    values = resolver.columns[column].values

    def some(count: int) -> list[str]:
        return [ids[number] for number in random.integers(len(ids), size=count)]

    def listing(**filters: object) -> functools.partial:
        return functools.partial(resolver.resolve, Filters(lists_only=True, **filters))

    seconds: dict[str, list[float]] = {}
    for number in range(ROUNDS):
        history = [{"item": x, "action": actions[0], "time": 1.7e9} for x in some(EVENTS)]
        requests = {
            "plain": listing(),
            "deny_seen": listing(deny_seen=True),
            "only_seen": listing(only_seen=True),
            f"allow {RE_RANKED}": listing(allow=some(RE_RANKED)),
            "where": listing(where={column: values[number % len(values)]}),
            "cap": listing(cap={column: 1}),
            f"re-rank {RE_RANKED}": functools.partial(resolver.for_scoring, some(RE_RANKED)),
            "reasons": listing(reasons=True),
            "k 1000": listing(k=1000),
        }
        for name, filters in requests.items():
            began = time.perf_counter()
            query = predictor.queries.from_request(history, filters())
            plan = runner.shortened(runner.plan(query.filters), EVENTS)
            predictor.records.record(query, runner.finish(runner.start([query], plan=plan))[0])
            seconds.setdefault(name, []).append(time.perf_counter() - began)
    return {name: statistics.median(own) for name, own in seconds.items()}


def same_category(predictor: Predictor, column: str) -> dict[str, float]:
    """Returns the share of five neighbours with the item's value, for random vocabulary items."""
    assert predictor.resolver.columns is not None
    codes, related = predictor.resolver.columns[column].codes, predictor.related
    described = np.flatnonzero(codes[: predictor.card.num_items] >= 0)
    items, five = np.random.default_rng(0).permutation(described)[:PAGES], Filters(5)
    shares: dict[str, list[float]] = {"similar": [], "nearest rows": []}
    for item in items:
        similar = related.ranked(
            "similar", predictor.index.ids[item], predictor.resolver.resolve(five)
        )
        nearest = np.argpartition(related.directions @ -related.directions[item], range(6))[1:6]
        for name, found in zip(shares, (similar.items, nearest), strict=True):
            shares[name].append((codes[found] == codes[item]).sum() / 5)
    return {name: statistics.mean(own) for name, own in shares.items()}


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("cost", "similar"))
    parser.add_argument("--model", type=Path, required=True, help="an export folder")
    parser.add_argument("--items", required=True, metavar="CATALOGUE")
    parser.add_argument("--column", default="category")
    flags = parser.parse_args()
    keep_compiled_programs()
    predictor = Predictor(flags.model)
    predictor.read_catalogue(flags.items, DEFAULT_OPTIONS)
    if flags.study == "similar":
        for name, share in same_category(predictor, flags.column).items():
            print(f"{name:14}{share:6.1%} share the item's {flags.column}")
        return
    found = costs(predictor, flags.column)
    for name, seconds in found.items():
        print(f"{name:14}{1000 * seconds:6.1f} ms{seconds / found['plain']:6.2f} x plain")


if __name__ == "__main__":
    main()
