"""A small made-up shop that sells only appliances. Its brands, products and shoppers do not exist.

A shopper has a budget, a favourite brand and some care for energy use. They shop for one kind of
appliance at a time: they compare a shortlist over a few days, and mostly buy their favourite.

Tests and benchmarks store answers about this shop, so its files must never change.
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recpilot_jax.data.prepare import Source


class ApplianceKind(NamedTuple):
    """A kind of appliance, with the two attributes in which its models differ."""

    price: int
    """The price of a mid-range appliance of this kind."""
    size: str
    sizes: tuple[float, ...]
    feature: str
    features: tuple[Any, ...]
    """The values of the attribute that `feature` names, from basic to premium, as `sizes` are."""


KINDS = {
    "fridge": ApplianceKind(700, "litres", (180, 250, 330, 410, 520, 610), "doors", (1, 2, 3, 4)),
    "freezer": ApplianceKind(400, "litres", (90, 140, 200, 260, 320), "frost_free", ("no", "yes")),
    "washing machine": ApplianceKind(
        520, "load_kg", (6, 7, 8, 9, 11), "spin_rpm", (1000, 1200, 1400, 1600)
    ),
    "tumble dryer": ApplianceKind(560, "load_kg", (6, 7, 8, 9), "heat_pump", ("no", "yes")),
    "dishwasher": ApplianceKind(
        480, "place_settings", (9, 10, 12, 14, 16), "noise_db", (49, 46, 44, 41)
    ),
    "oven": ApplianceKind(450, "litres", (50, 60, 66, 72, 77), "self_cleaning", ("no", "yes")),
    "microwave": ApplianceKind(130, "litres", (17, 20, 23, 28, 32), "watts", (700, 800, 900, 1000)),
    "vacuum cleaner": ApplianceKind(240, "litres", (0.5, 0.8, 1.5, 2.5), "cordless", ("no", "yes")),
}
BRANDS = ("Arvenna", "Brulo", "Coldwick", "Dovrin", "Elquist", "Fenmoor")
ENERGY_CLASSES = "EDCBA"
MODELS_OF_A_KIND = 40
SHOPPERS = 600
USER_PREFIX = "made-up-"
FIRST_DAY = 20_089  # 1 January 2025


class Appliance(NamedTuple):
    row: dict[str, Any]
    brand: int
    grade: float
    """How well equipped the product is, from 0 for the plainest to 1 for the best."""
    efficiency: float
    appeal: float


def write_appliance_shop(folder: Path, seed: int = 0, shoppers: int = SHOPPERS) -> Source:
    """Writes a made-up shop's `log.csv` and `items.csv`, and returns a `Source` that names them."""
    random = np.random.default_rng(seed)
    shelves = [
        [_product(random, name, 100 * (shelf + 1) + model) for model in range(MODELS_OF_A_KIND)]
        for shelf, name in enumerate(KINDS)
    ]
    events = [
        event
        for n in range(shoppers)
        for event in _shopper(random, f"{USER_PREFIX}{n:04}", shelves)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    _write_csv(folder / "items.csv", [product.row for shelf in shelves for product in shelf])
    _write_csv(folder / "log.csv", sorted(events, key=lambda event: event["time"]))
    return Source(folder / "log.csv", catalogue=folder / "items.csv", made_up=True)


def _product(random: np.random.Generator, name: str, number: int) -> Appliance:
    kind, brand, grade = KINDS[name], int(random.integers(len(BRANDS))), random.random()

    def near_grade(options: Any) -> Any:
        return options[int(np.clip(random.normal(grade, 0.15), 0, 0.999) * len(options))]

    energy_class = near_grade(ENERGY_CLASSES)
    row = {
        "item": f"{number:04}",
        "title": f"{BRANDS[brand]} {name[0].upper()}{number} {name}",
        "category": name,
        "brand": BRANDS[brand],
        "price": round(kind.price * np.exp(random.normal(1.3 * (grade - 0.5), 0.1)) / 10) * 10 - 1,
        "energy_class": energy_class,
        kind.size: near_grade(kind.sizes),
        kind.feature: near_grade(kind.features),
    }
    return Appliance(
        row, brand, grade, ENERGY_CLASSES.index(energy_class) / 4, random.normal(0, 0.6)
    )


def _shopper(
    random: np.random.Generator, user: str, shelves: list[list[Appliance]]
) -> Iterator[dict[str, Any]]:
    budget, brand, thrift = random.random(), random.integers(len(BRANDS)), random.random()
    day = FIRST_DAY + int(random.integers(30))
    for shelf in random.permutation(len(shelves))[: random.integers(3, 7)]:
        products = shelves[shelf]
        liking = random.gumbel(size=len(products)) * 0.5 + [
            p.appeal - 6 * abs(p.grade - budget) + 1.5 * (p.brand == brand) + thrift * p.efficiency
            for p in products
        ]
        shortlist = np.argsort(-liking)[:6]
        for visits_left in reversed(range(random.choice([1, 2, 3], p=[0.15, 0.5, 0.35]))):
            viewed = random.permutation(shortlist)[: random.integers(2, 4)]
            best = viewed[liking[viewed].argmax()]
            steps = [("click", product) for product in viewed]
            if visits_left and random.random() < 0.5:
                steps.append((random.choice(["favorite", "cart"]), best))
            elif not visits_left and random.random() < 0.9:
                chosen = shortlist[(liking[shortlist] + random.gumbel(size=6) * 0.4).argmax()]
                steps += [("click", chosen), ("cart", chosen), ("purchase", chosen)]
            time = day * 86_400 + int(random.integers(7 * 3600, 22 * 3600))
            for action, product in steps:
                time += int(random.integers(15, 240))
                item = products[product].row["item"]
                yield {"user": user, "item": item, "action": action, "time": time}
            day += int(random.integers(1, 4) if visits_left else random.integers(7, 40))


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
