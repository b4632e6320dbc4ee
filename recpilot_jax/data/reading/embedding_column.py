"""Parses and checks a catalogue's `embedding` column, which the DuckDB table `vectors` holds."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from recpilot_jax.data.reading.database import Database, unless_missing
from recpilot_jax.data.reading.table import Table, shown
from recpilot_jax.errors import require

EMBEDDING = "embedding"
IGNORE_IT = "--item_columns embedding= ignores the column."
CREATE_VECTORS = "CREATE TABLE vectors (item VARCHAR, vector FLOAT[], is_cut BOOLEAN)"
NO_VECTOR = "NULL::FLOAT[] AS _vector, false AS _is_cut"
_BLANKS = "", "nan", "NaN", "None", "null", "NULL", "NA", "<NA>", r"\N"
_CONSTRUCTORS = r"\][^\]]*$|(np\.float\d+|array|tensor)\(|\)"
"""Matches what surrounds the numbers in `array([1.], dtype=float32)` and `[np.float32(1.0)]`."""
_NUMBERS_AT_ONCE = 2**22


def vector_columns(table: Table, text: str, missing_values: Sequence[str]) -> str:
    """Returns SQL for `_vector` and `_is_cut`, given the SQL of the embedding column's text.

    In `_vector`, whatever is not a number is NULL. `_is_cut` says that the text holds `...`.
    """
    if text in table.lists:
        return f"try_cast({table.lists[text]} AS FLOAT[]) AS _vector, false AS _is_cut"
    plain = f"if(contains({text}, '('), regexp_replace({text}, '{_CONSTRUCTORS}', '', 'g'), {text})"
    bare = rf"regexp_replace(regexp_replace({plain}, '^[\s\[({{]+', ''), '[\s,;\])}}]+$', '')"
    spaced = "replace(replace(replace(_bare, chr(10), ' '), chr(13), ' '), chr(9), ' ')"
    # A cell has one kind of separator, so that the decimal commas of `0,5 0,2` are an error.
    return f"""{unless_missing(bare, [*_BLANKS, *missing_values])} AS _bare,
        try_cast(CASE WHEN contains(_bare, ';') THEN string_split(_bare, ';')
            WHEN contains(_bare, '|') THEN string_split(_bare, '|')
            WHEN contains(_bare, ',') THEN string_split(_bare, ',')
            ELSE list_filter(string_split({spaced}, ' '), lambda x: x != '')
        END AS FLOAT[]) AS _vector, contains(_bare, '...') AS _is_cut"""


def require_valid_vectors(database: Database) -> None:
    """Raises, naming an item, if a vector is truncated, is not finite, or has an unusual length."""
    lengths = "SELECT len(vector) FROM vectors GROUP BY 1 ORDER BY count(*) DESC, min(rowid)"
    if not (found := database.rows(lengths)):
        return
    ((width,), *_), total = found, database.row("SELECT count(*) FROM vectors")[0]
    whole = "Save the vectors whole: in Parquet, or as `vector.tolist()`."
    for test, fault, remedy in (
        ("is_cut", "was cut short with '...' when it was printed", whole),
        (
            "list_count(vector) < len(vector) OR NOT isfinite(list_sum(vector))",
            "has a value that is not a finite number",
            "Leave the cell empty for an item with no vector.",
        ),
        (
            f"len(vector) != {width}",
            f"has length {{length:,}}, where the usual length is {width:,}",
            "All vectors must have one length.",
        ),
        ("len(vector) = 1", "is a single number", "A vector is a list, such as [0.1, 0.2]."),
    ):
        count, item, length = database.row(f"""SELECT count(*), arg_min({shown("item")}, rowid),
            arg_min(len(vector), rowid) FROM vectors WHERE {test}""")
        require(
            not count,
            f"The embedding of the item {item} {fault.format(length=length or 0)}. Vectors with "
            f"this fault: {count:,} of {total:,}. {remedy}" + f" {IGNORE_IT}" * (count == total),
        )


def fetch_vectors(database: Database) -> tuple[list[str], Float[np.ndarray, "items D"]]:
    """Returns the sorted ids of the items with a vector, and those vectors. Zeros count as none."""
    given = "FROM vectors WHERE (list_min(vector) != 0 OR list_max(vector) != 0)"
    ids = [item for (item,) in database.rows(f"SELECT item {given} ORDER BY item")]
    total, width = database.row("SELECT count(*), coalesce(max(len(vector)), 1) FROM vectors")
    values, step = np.empty((len(ids), width), np.float32), _NUMBERS_AT_ONCE // width + 1
    row_of = {item: row for row, item in enumerate(ids)}
    for start in range(0, total, step):
        part = f"{given} AND rowid >= {start} AND rowid < {start + step}"
        rows = [row_of[item] for (item,) in database.rows(f"SELECT item {part}")]
        numbers = database.execute(f"SELECT unnest(vector) AS x {part}").fetchnumpy()["x"]
        values[rows] = np.reshape(numbers, (-1, width))
    return ids, values
