"""Reads a raw catalogue, and says what is true of its items."""

import functools
import html
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import duckdb


class Layout(NamedTuple):
    """The columns of a catalogue that a shopper may see."""

    id: str
    title: str
    kind: str
    categorical: tuple[str, ...]
    """Columns in which no value is better than another."""
    qualities: tuple[str, ...]


APPLIANCES = (
    *("energy_class", "litres", "frost_free", "load_kg", "spin_rpm", "heat_pump"),
    *("place_settings", "noise_db", "self_cleaning", "cordless"),
)
LAYOUTS = {
    "default": Layout(
        "item", "title", "category", ("brand", "doors", "watts"), ("price", *APPLIANCES)
    ),
    "movielens": Layout("movieId", "title", "", ("genres",), ()),
    "amazon": Layout("asin", "title", "main_cat", ("brand",), ("price",)),
    "completejourney": Layout(
        *("product_id", "product_type", "product_category"),
        categorical=("department", "brand", "package_size"),
        qualities=("price",),
    ),
}
LESS_IS_BETTER = ("price", "noise_db")
GRADES = {"no": 0, "yes": 1} | {grade: rank for rank, grade in enumerate("GFEDCBA")}
UNIT_IN_NAME = re.compile(r"_(kg|rpm|db)$")


@functools.cache
def plain(cell: str) -> str:
    """Returns a cell as plain text, which is empty where it holds markup or a placeholder."""
    text = " ".join(html.unescape(cell).split())
    return "" if re.search(r"<\w|\{|^\(no genres", text) else text


@functools.cache
def amount(text: str) -> tuple[float, str] | None:
    """Reads a cell as a number and its unit, if it is one."""
    if text in GRADES:
        return GRADES[text], "grade"
    found = re.fullmatch(r"[$€]?([\d,]*\.?\d+) ?([A-Za-z]*)", text)
    return (float(found[1].replace(",", "")), found[2].lower()) if found else None


class Shop:
    """A catalogue's rows, as text, by item id."""

    def __init__(self, path: Path, format_name: str) -> None:
        self.layout = layout = LAYOUTS[format_name]
        source = "read_csv($1, all_varchar = true)" if path.suffix == ".csv" else "query_table($1)"
        table = duckdb.connect().execute(f"SELECT COLUMNS(*)::VARCHAR FROM {source}", [str(path)])
        columns = [column[0] for column in table.description]
        public = {*layout[:3], *layout.categorical, *layout.qualities}
        self.internal = set(columns) - public
        self.rows: dict[str, dict[str, str]] = {}
        self._texts = defaultdict[str, str](str)
        for cells in table.fetchall():
            row = {name: x for name, x in zip(columns, cells, strict=True) if x and name in public}
            self.rows.setdefault(row[layout.id], row)
            self._texts[row[layout.id]] += " ".join(filter(None, cells))
        self.kinds = defaultdict(list)
        for item in self.rows:
            self.kinds[self.kind(item)].append(item)
        self.columns = {
            UNIT_IN_NAME.sub("", name).replace("_", " ").replace("genres", "genre"): name
            for name in layout.categorical + layout.qualities
        }

    def cell(self, item: str, column: str) -> str:
        return plain(self.rows.get(item, {}).get(column, ""))

    def kind(self, item: str) -> str:
        return self.cell(item, self.layout.kind)

    def has(self, item: str, column: str, value: str) -> bool:
        return value in self.cell(item, column).split("|")

    def says(self, item: str, quoted: str) -> bool:
        """Says whether a quotation's letters and digits are in an item's row, in that order."""
        raw = re.sub(r"<[^>]*>|\\n", "", html.unescape(self._texts[item]))
        return re.sub(r"\W", "", quoted) in re.sub(r"\W", "", raw)

    def is_named(self, item: str, name: str) -> bool:
        """Says whether a name is the item's title, alone or with values of its own in brackets."""
        title = self.cell(item, self.layout.title) or item
        own = re.fullmatch(rf"{re.escape(title)} \((.+)\)", name)
        if not own:
            return name == title
        marks = ([own[1]], own[1].split(", "))
        return any(
            all(any(self.shows(item, x, y) for x in self.rows[item]) for y in some)
            for some in marks
        )

    def shows(self, item: str, column: str, shown: str) -> bool:
        """Says whether a value on a page is the catalogue's, to two decimals."""
        text = self.cell(item, column)
        raw, seen = (
            amount(text),
            amount(shown.removeprefix("Price ").removesuffix(" litres").removesuffix(" litre")),
        )
        if not raw or not seen or column in self.layout.categorical:
            return shown == (text.replace("|", ", ") or "\N{EN DASH}")
        unit = named[1] if (named := UNIT_IN_NAME.search(column)) else raw[1]
        return abs(raw[0] - seen[0]) < 0.00501 and seen[1] == unit

    def lead(self, item: str, other: str, column: str) -> float | None:
        """Returns by how much an item is better than another, if the two can be compared."""
        ours, theirs = amount(self.cell(item, column)), amount(self.cell(other, column))
        if not ours or not theirs or ours[1] != theirs[1]:
            return None
        return (ours[0] - theirs[0]) * (-1 if column in LESS_IS_BETTER else 1)

    def advantages(self, item: str, other: str) -> list[str]:
        """Lists the columns in which an item is better than another."""
        listed = [column for column in self.layout.qualities if column in self.rows[item]]
        return [column for column in listed if (self.lead(item, other, column) or 0) > 0]
