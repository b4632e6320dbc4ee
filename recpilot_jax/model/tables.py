"""Returns recommendations and embeddings as dataframes, in the input log's library and id types."""

import importlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.table import name_key
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.log_lists import TopLists

_NUMBER_TYPES = {"FLOAT": "f4", "DOUBLE": "f8"} | {
    f"{sign}{name}": f"{code}{size}"
    for sign, code in (("", "i"), ("U", "u"))
    for name, size in (("TINYINT", 1), ("SMALLINT", 2), ("INTEGER", 4), ("BIGINT", 8))
}
"""Maps the DuckDB types that numeric ids may have to NumPy dtypes."""


def table_library(log: Any) -> Any:
    """Returns pandas, Polars or PyArrow, whichever the log is a table of. A path gets pandas."""
    packages = {kind.__module__.partition(".")[0] for kind in type(log).__mro__}
    if isinstance(log, str | os.PathLike):
        packages = {"pandas"}
    name = next((name for name in ("pandas", "polars", "pyarrow") if name in packages), "")
    require(
        bool(name), f"Give a path or a pandas, Polars or Arrow table, not {type(log).__name__}."
    )
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise RecPilotError(
            "The lists for a file come as a pandas table: install pandas."
        ) from error


def id_types(database: Database, log: Any, layout: LogFormat) -> list[str | None]:
    """Returns the dtypes of a dataframe log's user ids and item ids, with None for text ids."""
    if isinstance(log, str | os.PathLike):
        return [None, None]
    types = {
        name_key(name): kind.removesuffix("[]")
        for name, kind, *_ in database.rows("DESCRIBE given")
    }
    return [_NUMBER_TYPES.get(types.get(name_key(name), "")) for name in (layout.user, layout.item)]


def lists_table(lists: TopLists, item_ids: Sequence[str], log: Any, types: list[str | None]) -> Any:
    """Returns a dataframe of user, item, score, rank and any reason, for each recommended item."""
    row, place = np.nonzero(lists.items >= 0)
    listed, item = np.unique(lists.items[row, place], return_inverse=True)
    columns: dict[str, Any] = {
        "user": _typed(lists.users, types[0])[row],
        "item": _typed([item_ids[number] for number in listed], types[1])[item],
        "score": lists.scores[row, place].round(4),
        "rank": place + 1,
    }
    if lists.reasons is not None:
        columns["reason"] = [reason for own in lists.reasons for reason in own]
    return _as_kind_of(log, columns)


def vectors_table(
    name: str, ids: list[str], vectors: Float[np.ndarray, "N E"], like: Any, id_type: str | None
) -> Any:
    """Returns a dataframe, of the same library as `like`, with the columns `name` and `vector`."""
    return _as_kind_of(like, {name: _typed(ids, id_type), "vector": vectors.tolist()})


def _as_kind_of(log: Any, columns: dict[str, Any]) -> Any:
    library = table_library(log)
    if library.__name__ == "pyarrow":
        return library.table(columns)
    table = library.DataFrame(columns)
    return table.lazy() if isinstance(log, getattr(library, "LazyFrame", ())) else table


def _typed(ids: list[str], number_type: str | None) -> np.ndarray:
    """Returns ids as `number_type`, or as text if a number would change one, as it would `007`."""
    for kind in (number_type, "i8") if number_type else ():
        try:
            numbers = np.array([int(text) for text in ids], kind)
        except (ValueError, OverflowError):
            continue
        if [str(int(number)) for number in numbers.tolist()] == ids:
            return numbers
    return np.array(ids, object if ids else str)
