"""The made-up shop's products: appliances, the add-ons that go with them, and their popularity.

An add-on is an accessory, which is bought once for a new appliance, or a supply, which runs out.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

FIRST_DAY, DAYS = 20_089, 730
"""The log covers two years from 1 January 2025. Other days are counted from that one."""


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
APPLIANCES = len(KINDS) * MODELS_OF_A_KIND


class AddOn(NamedTuple):
    """A category of accessories or supplies for one kind of appliance."""

    name: str
    kind: str
    price: int
    lasts: float = np.inf
    """The days for which a small pack lasts an average household. An accessory never runs out."""
    fits_brand: bool = True
    """Whether each appliance brand has its own. Otherwise the household chooses a maker."""
    features: tuple[Any, ...] = ()
    """If given, the add-on is only for the models whose `ApplianceKind.feature` is one of these."""
    litres: float | None = None


ADD_ONS = (
    AddOn("laundry detergent", "washing machine", 9, 55, fits_brand=False, litres=1.5),
    AddOn("fabric softener", "washing machine", 5, 80, fits_brand=False, litres=1.0),
    AddOn("dryer sheets", "tumble dryer", 6, 90, fits_brand=False),
    AddOn("dishwasher tablets", "dishwasher", 11, 60, fits_brand=False),
    AddOn("rinse aid", "dishwasher", 4, 110, fits_brand=False, litres=0.5),
    AddOn("oven cleaner", "oven", 7, 130, fits_brand=False, features=("no",), litres=0.5),
    AddOn("water filter", "fridge", 35, 150, features=(3, 4)),
    AddOn("lint filter", "tumble dryer", 16, 170, features=("yes",)),
    AddOn("dust bags", "vacuum cleaner", 13, 100, features=("no",)),
    AddOn("dust filter", "vacuum cleaner", 19, 140, features=("yes",)),
    AddOn("bottle rack", "fridge", 25),
    AddOn("storage basket", "freezer", 20),
    AddOn("anti-vibration mat", "washing machine", 22),
    AddOn("stacking kit", "tumble dryer", 55),
    AddOn("cutlery basket", "dishwasher", 18),
    AddOn("baking tray", "oven", 28),
    AddOn("telescopic rails", "oven", 75, features=("yes",)),
    AddOn("crisp plate", "microwave", 24),
    AddOn("floor nozzle", "vacuum cleaner", 38, features=("no",)),
    AddOn("spare battery", "vacuum cleaner", 69, features=("yes",)),
)
MAKERS = ("Glimra", "Halvo", "Isolle")
"""The makers of the supplies that suit any brand, cheapest first. Each sells two pack sizes."""
CHOICES = len(BRANDS)
"""The products of each add-on: one for each brand, or for each maker and pack size."""
FIRST_ADD_ON_ID = 900
KIND_OF_ADD_ON = np.array([list(KINDS).index(add_on.kind) for add_on in ADD_ONS])
LASTS = np.array([add_on.lasts for add_on in ADD_ONS])
IS_SUPPLY = np.isfinite(LASTS)
FITS_BRAND = np.array([add_on.fits_brand for add_on in ADD_ONS])

DRIFT, DRIFT_WEEKS = 0.6, 26
"""The standard deviation of the drift in a product's appeal, and the weeks in which it fades."""
LAUNCH_BOOST, LAUNCH_WEEKS = 1.5, 12
"""The appeal that a product gains by being new, and the weeks in which that fades."""


class Product(NamedTuple):
    row: dict[str, Any]
    brand: int
    grade: float
    """How well equipped the product is, from 0 for the plainest to 1 for the best."""
    appeal: float
    efficiency: float = 0.0
    packs: int = 1
    """A supply's size, in small packs."""


class Products(NamedTuple):
    """The catalogue as arrays: the appliances by kind, and then the add-ons by category."""

    rows: list[dict[str, Any]]
    brand: Int[np.ndarray, "items"]
    grade: Float[np.ndarray, "items"]
    efficiency: Float[np.ndarray, "items"]
    packs: Int[np.ndarray, "items"]
    appeal: Float[np.ndarray, "weeks items"]
    """The utility that all shoppers share. It is minus infinity before a product's launch."""
    takes: Bool[np.ndarray, "appliances add_ons"]
    """Whether an appliance has a use for an add-on."""


def make_products(seed: int) -> Products:
    random = np.random.default_rng(seed)
    appliances = [
        _appliance(random, name, 100 * (shelf + 1) + model)
        for shelf, name in enumerate(KINDS)
        for model in range(MODELS_OF_A_KIND)
    ]
    add_ons = [
        _add_on(random, add_on, choice, FIRST_ADD_ON_ID + CHOICES * shelf + choice)
        for shelf, add_on in enumerate(ADD_ONS)
        for choice in range(CHOICES)
    ]
    rows, *columns = zip(*appliances, *add_ons, strict=True)
    brand, grade, appeal, efficiency, packs = map(np.array, columns)
    takes = np.array([[_takes(model.row, add_on) for add_on in ADD_ONS] for model in appliances])
    return Products(list(rows), brand, grade, efficiency, packs, _by_week(random, appeal), takes)


def _appliance(random: np.random.Generator, name: str, number: int) -> Product:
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
    efficiency = ENERGY_CLASSES.index(energy_class) / 4
    return Product(row, brand, grade, random.normal(0, 0.6), efficiency)


def _add_on(random: np.random.Generator, add_on: AddOn, choice: int, number: int) -> Product:
    if add_on.fits_brand:
        maker, grade, packs = BRANDS[choice], 0.5, 1
        title = f"{maker} {add_on.name}"
    else:
        tier, is_large = divmod(choice, 2)
        maker, grade, packs = MAKERS[tier], (tier + 0.5) / len(MAKERS), 1 + is_large
        title = f"{maker} {add_on.name}, {'large' if is_large else 'small'} pack"
    price = add_on.price * packs**0.8 * np.exp(random.normal(grade - 0.5, 0.1))
    row = {
        "item": f"{number:04}",
        "title": title,
        "category": add_on.name,
        "brand": maker,
        "price": f"{round(price) - 0.01:.2f}",
        "litres": add_on.litres and add_on.litres * packs,
    }
    brand = choice if add_on.fits_brand else -1
    return Product(row, brand, grade, random.normal(0, 0.6), packs=packs)


def _takes(appliance: dict[str, Any], add_on: AddOn) -> bool:
    if appliance["category"] != add_on.kind:
        return False
    return not add_on.features or appliance[KINDS[add_on.kind].feature] in add_on.features


def _by_week(
    random: np.random.Generator, appeal: Float[np.ndarray, "items"]
) -> Float[np.ndarray, "weeks items"]:
    """Lets each product's appeal drift, and launches every fourth one during the log.

    An add-on that fits a brand is always on sale.
    """
    weeks, kept = np.arange(DAYS // 7 + 1), np.exp(-1 / DRIFT_WEEKS)
    drift = random.normal(0, DRIFT, (len(weeks), len(appeal)))
    for week in weeks[1:]:
        drift[week] = kept * drift[week - 1] + np.sqrt(1 - kept**2) * drift[week]
    is_launched = np.arange(len(appeal)) % 4 == 3
    is_launched[APPLIANCES:] &= ~FITS_BRAND.repeat(CHOICES)
    age = weeks[:, None] - random.integers(1, len(weeks), len(appeal))
    novelty = np.where(age < 0, -np.inf, LAUNCH_BOOST * np.exp(-age / LAUNCH_WEEKS))
    return appeal + drift + np.where(is_launched, novelty, 0)
