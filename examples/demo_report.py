"""Writes a report for one made-up shopper of the demo run, who is half-way through a choice."""

import argparse
import csv
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import recpilot_jax
from recpilot_jax import report
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.demo_shop.products import KINDS
from recpilot_jax.storage.caches import keep_compiled_programs

NOTICE = "A made-up shop: these products and this shopper do not exist."
Event = dict[str, Any]


class Choice(NamedTuple):
    """A shopper who has looked at some appliances, and will buy one at their next visit."""

    user: str
    history: list[Event]
    """The shopper's events, which end with a visit at which they bought nothing."""
    viewed: list[str]
    bought: list[str]
    """The appliances that they bought at the next visit."""


def choices(log: Path) -> Iterator[Choice]:
    """Yields each moment at which a shopper is half-way through choosing an appliance."""
    with log.with_name("items.csv").open(encoding="utf-8") as file:
        appliances = {row["item"] for row in csv.DictReader(file) if row["category"] in KINDS}
    with log.open(encoding="utf-8") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["user"])
    for user, own in itertools.groupby(rows, key=lambda row: row.pop("user")):
        events = [row | {"time": int(row["time"])} for row in own]
        days = [list(day) for _, day in itertools.groupby(events, lambda e: e["time"] // 86_400)]
        for number, (before, day) in enumerate(itertools.pairwise(days), 1):
            viewed = [event["item"] for event in before if event["item"] in appliances]
            bought = [item for item in _bought(day) if item in appliances]
            if viewed and bought and not _bought(before):
                history = list(itertools.chain(*days[:number]))
                yield Choice(user, history, viewed, bought)


def _bought(day: list[Event]) -> list[str]:
    return [event["item"] for event in day if event["action"] == "purchase"]


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run_dir", type=Path, default="runs/demo", metavar="RUN")
    run = parser.parse_args().run_dir
    keep_compiled_programs()
    model, choice = recpilot_jax.load(run / "export"), next(choices(run / "demo_shop/log.csv"))
    record = model.recommend(choice.history, reasons=True) | {"user": choice.user}
    (run / "shopper.jsonl").write_text(json.dumps(record) + "\n")
    files = {"trajectories": "shopper.jsonl", "items": "demo_shop/items.csv", "out": "reports"}
    named = (f"--{flag}={run / name}" for flag, name in files.items())
    report.main([*named, "--currency=EUR", "--notice", NOTICE])


if __name__ == "__main__":
    main()
