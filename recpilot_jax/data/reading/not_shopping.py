"""SQL that finds rows which are not shopping events: returns, fees and placeholder ids."""

import re
from collections.abc import Iterable

from recpilot_jax.data.reading.database import literal
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.table import Table, cleaned, name_key

NO_VALUE = (
    *("\\n", "null", "(null)", "none", "nil", "nan", "n/a", "#n/a", "<na>", "undefined"),
    *("(not set)", "(none)", "unknown", "00000000-0000-0000-0000-000000000000"),
)
"""The placeholders that data exports write for a missing id."""
GUESTS = *NO_VALUE, "guest", "anonymous"
FEES = (
    *("tip", "tips", "gratuity", "postage", "shipping", "carriage", "freight", "bank charges"),
    *(
        f"{service} {charge}"
        for service in ("shipping", "delivery", "handling", "service", "payment", "processing")
        for charge in ("fee", "charge")
    ),
    *("shipping protection", "shipping insurance", "route package protection"),
)
_OF_A_LINE = "(line|item|order|product|purchase|sales?|transaction|invoice|unit|net|gross|total)*"
_HOW_MANY = "(quantity|qty|menge|cantidad|quantit[eé]|aantal)(ordered|sold|purchased|bought)?"
_QUANTITY = f"{_OF_A_LINE}{_HOW_MANY}|units|count"
_MONEY = f"{_OF_A_LINE}(amount|revenue|price|sales(value)?|total)"
_STAGE = "financial|payment|fulfill?ment|delivery|shipping|return|refund"
_STATUS = f"{_OF_A_LINE}({_STAGE})?(status|state|type)"
_RETURNED = r"(wc-)?(return(ed)?|refund(ed)?|cancel(l?ed|l?ation)?|void(ed)?|restocked)"
_NEGATIVE = r"\s*\p{Sc}?[-(\x{2212}].*[1-9].*|.*[1-9](.*\d)?-"


def is_among(id: str, spellings: Iterable[str]) -> str:
    """Returns SQL that tests whether an id is one of the `spellings`, ignoring case."""
    return f"regexp_full_match({id}, {literal('(?i)' + '|'.join(map(re.escape, spellings)))})"


def tests(layout: LogFormat, purchase: int) -> dict[str, str]:
    """Maps each kind of log row to drop, such as `returns`, to the SQL condition that finds it."""
    is_fee = is_among("item", [*FEES, *layout.fees])
    found = {
        "returns": f"is_return AND coalesce(place = {purchase}, true)",
        "guests": is_among('"user"', GUESTS),
        "missing_items": is_among("item", NO_VALUE),
        "fees": f"{is_fee} OR {is_among('item_name', FEES)}" if layout.item_name else is_fee,
    }
    return {kind: test for kind, test in found.items() if kind in layout.leaves_out}


def is_return(table: Table, layout: LogFormat) -> str:
    """Returns SQL that detects a return or cancellation by a row's quantity, amount or status."""
    read = {name_key(name) for names in layout.columns.values() for name in names.split("|")}
    others = {name_key(name): text for name, text in table.columns if name_key(name) not in read}

    def named(pattern: str) -> list[str]:
        return [text for name, text in others.items() if re.fullmatch(pattern, name)]

    signs = {
        _NEGATIVE: (named(_QUANTITY) or named(_MONEY))[:1],
        _RETURNED: named(_STATUS),
        r"1(\.0)?|t|true|y|yes": named("(is)?(return|refund|cancell?)(ed)?(flag)?"),
        ".*[1-9].*": named("(returned|refunded|cancell?ed)(at|on|date)"),
    }
    found = [
        f"regexp_full_match({cleaned(text)}, '(?i){pattern}')"
        for pattern, texts in signs.items()
        for text in texts
    ]
    return " OR ".join(found) or "false"
