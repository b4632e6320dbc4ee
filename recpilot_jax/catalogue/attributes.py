"""Infers the type of each catalogue column, and whether lower or higher values are better."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

Scale = Literal["number", "grade", "yes_no", "choice"]
LONGEST_VALUE = 80
_KIND_COLUMNS = (
    *("category", "product category", "product type", "product type name", "type", "kind"),
    *("item category", "main cat", "main category", "categories", "categoría", "categoria"),
)
YES_NO = {"yes": 1, "true": 1, "y": 1, "sí": 1, "no": 0, "false": 0, "n": 0}
CURRENCIES = "$€£¥₹"

_UNITS = {"db": "dB", "kwh": "kWh", "gb": "GB", "tb": "TB", "mah": "mAh", "hz": "Hz", "w": "W"}
_UNITS |= {unit: unit for unit in ("kg", "g", "cm", "mm", "ml", "oz", "lb", "rpm")}
_UNITS |= {code: code.upper() for code in ("usd", "eur", "gbp", "jpy", "cny", "inr")}
_PRICE = {"price", "cost", "msrp", "rrp", "precio"}
_OTHER_CHARGES = {"running", "delivery", "shipping", "annual", "yearly", "energy", "per", "old"}
_BETTER_LOW = _PRICE | {"noise", "db", "weight", "kwh", "consumption", "delivery", "fee", "rank"}
_BETTER_LOW |= {"ruido", "peso", "consumo"}
_GRADED = {"class", "clase", "grade", "rating", "label", "energy", "score"}
_UNREAD = {"id", "sku", "ean", "upc", "gtin", "isbn", "asin", "url", "image", "date", "time"}
MISSING = {"n/a", "na", "#n/a", "nan", "null", "none", "-", "--", "?", "unknown", "(not set)"}
_QUANTITY = re.compile(
    rf"([{CURRENCIES}]|[A-Z]{{3}})? ?(-?[.,]?\d+(?:[.,' ]\d+)*(?:[eE][-+]\d\d?)?)"
    r"(?:[.,]-+)? ?([^\d\s.,-]\D{0,11})?"
)
_PLAIN_MARKS = str.maketrans("\u00a0\u202f\u2019\uff0e\uff0c", "  '.,")
"""Normalises the digit separators of French, Swiss and East Asian spreadsheets."""
_RUN_TOGETHER = re.compile(
    r"[a-z]{3}(?=(?:price|cost)\b)|(?:product|item|category|brand|seller|store|variant|parent"
    r"|department|manufacturer|stock)(?=(?:id|code|no|number)\b)"
)
_GRADE = re.compile(r"([A-G])(\+{0,3})")


class Value(NamedTuple):
    """One item's value for one attribute."""

    text: str
    """The attribute value as text, as a shopper's report displays it."""
    number: float | None = None
    unit: str = ""
    """The unit written with the value. Only numbers of the same unit are compared."""

    @property
    def written_unit(self) -> str:
        """The unit or currency exactly as the cell spells it, such as `kWh` or `$`."""
        found = _quantity(self.text) if self.unit else None
        return f"{found[1] or ''}{found[3] or ''}" if found else ""

    @property
    def choices(self) -> list[str]:
        return [part.strip() for part in re.split(r"[|;]", self.text) if part.strip()]


@dataclasses.dataclass(frozen=True)
class Attribute:
    """A catalogue column, with the type by which items are compared, such as number or grade."""

    name: str
    scale: Scale
    low_is_better: bool = False
    decimal_comma: bool = False

    @property
    def words(self) -> list[str]:
        return name_words(self.name)

    @property
    def unit(self) -> str:
        """The unit that ends the column's name, as in `load_kg`, or "" if there is none."""
        return _UNITS.get(self.words[-1], "") if self.scale == "number" and self.words[1:] else ""

    @property
    def label(self) -> str:
        """The column's name as shown to shoppers, without its unit or Shopify's `Variant`."""
        return " ".join(self.words[: -1 if self.unit else None]).removeprefix("variant ")

    @property
    def is_price(self) -> bool:
        return self.scale == "number" and bool(_PRICE & set(self.words))

    @property
    def is_item_price(self) -> bool:
        """Whether the column is the item's own price, rather than a running or delivery cost."""
        return self.is_price and not _OTHER_CHARGES & set(self.words)

    def read(self, text: str | None) -> Value | None:
        """Parses a catalogue cell. Text that does not fit the column's type gets no number."""
        if not text or not _is_short(text) or text.lower() in MISSING:
            return None
        if self.scale == "yes_no" and (has := _yes_or_no(text)) is not None:
            return Value("yes" if has else "no", has)
        if self.scale == "grade" and (grade := _GRADE.fullmatch(text.upper())):
            return Value(grade[0], ord("G") - ord(grade[1]) + len(grade[2]))
        if self.scale == "number" and (quantity := _quantity(text)):
            number = to_number(quantity[2], self.decimal_comma)
            unit = f"{quantity[1] or ''}{quantity[3] or ''}".casefold()
            text = f"{number:.15g}" if "e" in quantity[2].lower() and number and not unit else text
            shown = text if unit else f"{_without_zero_decimals(text)} {self.unit}".strip()
            return Value(shown, number, unit)
        return Value(text)


def _quantity(text: str) -> re.Match[str] | None:
    return _QUANTITY.fullmatch(text.translate(_PLAIN_MARKS))


def to_number(digits: str, decimal_comma: bool = False) -> float | None:
    point = "," if decimal_comma else "."
    try:
        return float(re.sub(rf"[^\d{point}eE-]", "", digits).replace(point, "."))
    except ValueError:
        return None


def infer_attribute(
    name: str, values: Sequence[str], way: str | None = None, decimal_comma: bool = False
) -> Attribute | None:
    """Infers a catalogue column's type (number, grade, yes/no or category), or None if none fits.

    `values` are the column's non-empty cells. `way` is the user's --attributes override, such as
    `low` (lower is better). `decimal_comma` says whether the file's other columns write 12,50.
    """
    values = [value for value in values if value.lower() not in MISSING]
    short = [value for value in values if _is_short(value)]
    words = set(name_words(name))
    if not short:
        return None
    if way is None and (words & _UNREAD or len(short) < 0.8 * len(values)):
        return None
    if way in ("match", "kind"):
        return Attribute(name, "choice")
    low = way == "low" or (way is None and bool(words & _BETTER_LOW))
    if all(_yes_or_no(value) is not None for value in short) and not words & _PRICE:
        return Attribute(name, "yes_no", way == "low")
    if (way or words & _GRADED) and _share(_GRADE.fullmatch, short) >= 0.8:
        return Attribute(name, "grade", way == "low")
    if _share(_quantity, short) >= (0.2 if way or words & _PRICE else 0.8):
        return Attribute(name, "number", low, has_decimal_commas(short, decimal_comma))
    says_little = len(values) > 50 and len(set(short)) > 0.7 * len(short)
    return None if way or says_little or words & _PRICE else Attribute(name, "choice")


def name_words(name: str) -> list[str]:
    """Splits a column's name into words, including known compounds such as `unitprice`."""
    return re.findall(r"[^\W_]+", _RUN_TOGETHER.sub(r"\g<0>_", name.lower())) or ["value"]


def category_rank(name: str) -> int | None:
    """Ranks how likely a column is to hold the product category: 0 is best, None is no match."""
    key = "".join(name_words(name))
    return next((n for n, x in enumerate(_KIND_COLUMNS) if x.replace(" ", "") == key), None)


def _is_short(text: str) -> bool:
    """Returns whether a cell can be an attribute value: not long text, a nested field or a link."""
    return len(text) <= LONGEST_VALUE and not text.startswith(("[", "{", "http://", "https://"))


def _yes_or_no(text: str) -> int | None:
    return (YES_NO | {"1": 1, "0": 0}).get(text.lower())


def _without_zero_decimals(text: str) -> str:
    """Drops the trailing zero that a dataframe adds in 410.0, or our file reader adds in 1.1250."""
    return re.sub(r"[.,]0$|(?<=\.\d{3})0$", "", text)


def has_decimal_commas(values: Sequence[str], elsewhere: bool = False) -> bool:
    """Returns whether a column writes decimals with a comma, as in 12,50.

    If no value has decimals, that is assumed when other columns do (`elsewhere`), or when the
    column mixes values such as 1.400 and 800.
    """
    digits = [found[2] for found in map(_quantity, values) if found]
    decimals = (re.compile(rf"[{mark}](\d\d?|\d{{4,}})$|^-?0[{mark}]") for mark in ",.")
    commas, points = (sum(map(bool, map(pattern.search, digits))) for pattern in decimals)
    if commas or points:
        return commas > points
    has_hundreds = any(re.fullmatch(r"\d{3}", number) for number in digits)
    has_thousands = any(re.fullmatch(r"[1-9]\d?\.\d{3}", number) for number in digits)
    return elsewhere or (has_hundreds and has_thousands)


def _share(match: Callable[[str], object], values: Sequence[str]) -> float:
    return sum(map(bool, map(match, values))) / len(values)
