"""Reads Shopify's product export, which has a row for each variant and each extra picture."""

import dataclasses
import re

from recpilot_jax.data.reading.aliases import Aliases
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.table import Table, cleaned, name_key

HANDLE = "Handle|URL handle"
_SKU, _PRICE = "Variant SKU|SKU", "Variant Price|Price"
_OF_THE_CHEAPEST = "(variant)?(compareat)?price|costperitem"
_SUMMED = "(variant)?inventory(qty|quantity)"
_JOINED = r"option\dvalue|(variant)?(sku|barcode)"


def _column(table: Table, name: str) -> str:
    return cleaned(next(iter(table.find_any(name)), "NULL::VARCHAR"))


def is_withdrawn(table: Table) -> str:
    """Returns SQL that says whether a row is of a draft, archived or unpublished product."""
    published = _column(table, "Published|Published on online store")
    return (
        f"(lower({_column(table, 'Status')}) != 'active' OR lower({published}) = 'false') IS true"
    )


def aliases(database: Database, table: Table, item: str) -> Aliases:
    """Returns the SKUs and names that orders use for each product, preferring products on sale."""
    options = (f"nullif({_column(table, f'Option{n} Value')}, 'Default Title')" for n in (1, 2, 3))
    # The export puts an apostrophe before a SKU of digits, so that a spreadsheet keeps it as text.
    rows = database.rows(f"""SELECT {is_withdrawn(table)}, {cleaned(item)} AS own,
        ltrim({_column(table, _SKU)}, ''''), {_column(table, "Title")},
        concat_ws(' / ', {", ".join(options)})
        FROM {table.relation} WHERE own NOTNULL ORDER BY 1, 2""")
    ids = [(id, own) for _, own, sku, *_ in rows if sku for id in (sku, f"'{sku}")]
    names = [
        (f"{title} - {variant}", own) for _, own, _, title, variant in rows if title and variant
    ]
    return Aliases.of(
        [*((own, own) for _, own, *_ in rows), *ids], [*((x[3], x[1]) for x in rows), *names]
    )


def as_products(database: Database, table: Table) -> Table:
    """Makes one row for each product, with the price of its cheapest variant."""
    price = f"try_cast(replace({_column(table, _PRICE)}, ',', '.') AS DOUBLE)"

    def value(name: str, text: str) -> str:
        if re.fullmatch(_OF_THE_CHEAPEST, name):
            return f"first({text} ORDER BY {price}, _place)"
        if re.fullmatch(_SUMMED, name):
            return f"sum(greatest(try_cast({text} AS BIGINT), 0)) FILTER ({text} NOTNULL)::VARCHAR"
        if re.fullmatch(_JOINED, name):
            return f"string_agg(DISTINCT {text}, '|' ORDER BY {text})"
        return f"arg_min({text}, _place)"

    values = (value(name_key(name), cleaned(text)) for name, text in table.columns)
    relation = f"""(SELECT min(_place) AS _first, arg_min({table.fault}::VARCHAR, _place) AS _fault,
            {", ".join(f"{own} AS p{n}" for n, own in enumerate(values))}
        FROM (SELECT *, row_number() OVER () - 1 AS _place FROM {table.relation})
        GROUP BY coalesce({_column(table, HANDLE)}, '#' || _place) ORDER BY 1)"""

    def locate(row: int) -> str:
        return table.locate(database.value_at(relation, "_first", row))

    columns = [(name, f"p{n}") for n, (name, _) in enumerate(table.columns)]
    return dataclasses.replace(
        table, relation=relation, columns=columns, locate=locate, fault="_fault"
    )
