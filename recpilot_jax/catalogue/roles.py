"""Which of a catalogue's columns may be shown to a shopper or an LLM, and what each is for."""

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from importlib import resources

from recpilot_jax.catalogue.attributes import MISSING, Attribute, category_rank, name_words
from recpilot_jax.errors import require

COMPARED = ("low", "high", "match", "kind")
WAYS = (*COMPARED, "text", "link", "picture", "skip")

_WORDS = {
    group: words.split()
    for group, words in tomllib.loads(
        (resources.files(__package__) / "shopper_columns.toml").read_text("utf-8")
    ).items()
}
_ANY_WORD = "|".join(word for group in _WORDS.keys() - {"units"} for word in _WORDS[group])
_KNOWN = re.compile(f"(({_ANY_WORD})s?)+|({'|'.join(_WORDS['units'])})s?")
_MORE_IS_BETTER = re.compile(f"({'|'.join(_WORDS['more_is_better'])})s?")
_SHOPPERS_COST = re.compile(
    r"(annual |yearly )?(running|delivery|shipping|installation|energy) (cost|price|fee)"
    r"( [a-z]{3})?|(annual|yearly)( energy| water| use| consumption| kwh| litres| liters)+"
)
_SPENT = {"use", "per", "annual", "yearly", "duration"}
"""Words that mark a column as consumption, in which more is not better."""
_LONGEST_NAME = 60
_CODES = {"code", "no", "nr", "num", "number", "ref", "key", "zip", "postcode", "barcode", "plu"}
_BY_NAME = {
    "picture": re.compile(r"image|img|picture|photo|thumbnail"),
    "link": re.compile(r"url|link|href|\b(page|uri)\b"),
    "text": re.compile(r"descri|feature|summary|about|bullet|highlight|overview|synopsis|\bbody"),
}
_DATE_OR_FILE = re.compile(r"\d{4}-\d\d-\d\d|\S+\.(jpe?g|png|webp|gif|html?)$", re.I)
_ADDRESS = re.compile(r"""(https?://[^\s"<>|\\]{3,2000}?)(?:$|\||[,;\s]+https?:)""", re.I)
_LISTED_ADDRESS = re.compile(r"""\[.*?['"](https?://[^\s"'<>|\\]{3,2000})['"]""", re.I)


def is_for_shoppers(column: str) -> bool:
    """Returns whether a column's name suggests a public product fact, not an internal one."""
    words = name_words(column)
    is_known = len(column) <= _LONGEST_NAME and all(map(_KNOWN.fullmatch, words))
    is_bare = {*words} <= {"item", "product", "variant", "count", "number", "index", "day", "days"}
    return (is_known and not is_bare) or bool(_SHOPPERS_COST.fullmatch(" ".join(words)))


def has_better_direction(attribute: Attribute) -> bool:
    """Returns whether a column's name shows if shoppers prefer its high or its low values."""
    is_offered = any(map(_MORE_IS_BETTER.fullmatch, attribute.words))
    return attribute.low_is_better or (is_offered and not _SPENT & {*attribute.words})


def usable(
    columns: Sequence[str], ways: Mapping[str, str], only: Collection[str] | None, price: str | None
) -> tuple[list[str], list[str]]:
    """Returns the catalogue columns that shoppers may see, and those hidden as unrecognised.

    `ways` and `only` come from --attributes and --only_attributes. `price` names the price column.
    """
    for flag, names in (("--attributes", ways), ("--only_attributes", only or ())):
        for name in names:
            require(name in columns, f"{flag}: {name!r} is none of: {', '.join(columns)}.")
    for name, way in ways.items():
        require(way in WAYS, f"--attributes: {name} must be one of {', '.join(WAYS)}.")
        is_listed = only is None or (name in only) != (way == "skip")
        require(is_listed, f"--attributes {name}={way} disagrees with --only_attributes.")
    if only is not None:
        return [name for name in columns if name in only], []
    unknown = [x for x in columns if x not in ways and x != price and not is_for_shoppers(x)]
    return [name for name in columns if ways.get(name) != "skip" and name not in unknown], unknown


def likely_role(column: str, values: Sequence[str]) -> str | None:
    """Guesses if a catalogue column is a `picture`, `link`, `text` or `code`. None: an attribute.

    Dates and the names of files count as codes.
    """
    words = name_words(column)
    role = next((role for role, named in _BY_NAME.items() if named.search(" ".join(words))), None)
    if role in ("picture", "link") and any("/" in value for value in values):
        return role
    if role == "text" and any(len(value.split()) > 5 or value[:1] == "[" for value in values):
        return role
    values = [value for value in values if value.lower() not in MISSING]
    is_named = words[-1] in _CODES and all(re.search(r"\d", value) for value in values)
    has_zeros = all(map(str.isdigit, values)) and any(re.match(r"0\d", own) for own in values)
    is_code = is_named or has_zeros or all(map(_DATE_OR_FILE.match, values))
    return "code" if is_code and category_rank(column) is None else None


def web_address(cell: str) -> str | None:
    """Returns the http or https address that a cell holds, or the first of a list of them."""
    found = _ADDRESS.match(cell := cell.strip()) or _LISTED_ADDRESS.match(cell)
    return found[1].replace("&amp;", "&") if found and found[1].isprintable() else None
