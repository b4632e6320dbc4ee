"""Builds a home page, a product page and a re-ranked search for one shopper, and prints them.

The defaults are for the made-up shop that `make run` trains on.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import recpilot_jax
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.data.reading.catalogue import read_fields
from recpilot_jax.data.reading.formats import named_format
from recpilot_jax.errors import require


@errors_as_messages()
def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="runs/demo/final")
    parser.add_argument("--data", default="runs/demo/demo_shop/log.csv")
    parser.add_argument("--items", default="runs/demo/demo_shop/items.csv")
    parser.add_argument("--format", default="default", help="of the log and the catalogue")
    parser.add_argument("--category", default="category", help="that column of the catalogue")
    parser.add_argument("--search", default="fridge", help="a word of some titles")
    flags = parser.parse_args(argv)
    model = recpilot_jax.load(flags.model, items=flags.items)

    # A shop has these two in its own stores: the catalogue, and the shopper's events.
    catalogue = read_fields(flags.items, named_format(flags.format))
    shopper = next(model.recommend_log(flags.data, flags.format, lists_only=True))
    history = shopper["history"]

    def show(heading: str, row: list[dict[str, Any]]) -> None:
        print(f"\n{heading}")
        for entry in row:
            title = catalogue.get(entry["item"], {}).get("title") or ""
            print(f"  {entry['item']:9}{title:45.44}{entry.get('reason', entry['score'])}")

    def row(**filters: Any) -> list[dict[str, Any]]:
        return model.recommend(history, k=5, lists_only=True, reasons=True, **filters)["candidates"]

    print(f"HOME PAGE of shopper {shopper['user']}, who has {len(history):,} events")
    show("Back to these", familiar := row(only_seen=True))
    show("New to you", row(deny_seen=True, cap={flags.category: 1}))
    require(bool(familiar), "The model knows no item of the first shopper's history.")
    item = familiar[0]["item"]
    category = catalogue[item][flags.category]
    show(f"More in {category}", row(deny_seen=True, where={flags.category: category}))

    print(f"\nPRODUCT PAGE of {item}, {catalogue[item]['title']}")
    show("Similar items", model.similar(item, k=5))
    show("Bought together", model.bought_with(item, k=5))

    word = flags.search.casefold()
    hits = [x for x, fields in catalogue.items() if word in (fields["title"] or "").casefold()]
    scores = model.score(history, hits[:200])
    print(f"\nSEARCH for {flags.search!r}: {len(scores)} hits, re-ranked")
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:5]
    show("Results", [{"item": hit, "score": scores[hit]} for hit in best])


if __name__ == "__main__":
    main()
