"""Writes ranked lists and embeddings to a Parquet, CSV or JSON lines file, by its suffix."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.semantic_ids import SemanticIds
from recpilot_jax.data.reading.database import MEMORY_LIMIT, identifier
from recpilot_jax.errors import require
from recpilot_jax.model.log_lists import TopLists
from recpilot_jax.records.writing import write_table
from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location

FORMATS = {
    ".parquet": "parquet, COMPRESSION zstd",
    ".pq": "parquet, COMPRESSION zstd",
    ".csv": "csv",
    ".jsonl": "json",
}
"""DuckDB's COPY options for each file suffix."""
_FORMULA = re.compile(r"(?![-+]\d+$)[-+=@]")
Line = dict[str, Any]


def require_table_name(out: Location) -> None:
    require(
        out.suffix.lower() in FORMATS,
        f"For a table, --out must end in .parquet, .csv or .jsonl, and it is {out}.",
    )


def list_line(
    owner: str, items: list[int], scores: Float[np.ndarray, "K"], item_ids: Sequence[str]
) -> Line:
    """Returns the ranked list for `owner`, a user or item, as a dict of item ids and scores."""
    ids = [item_ids[item] for item in items if item >= 0]
    rounded = scores[: len(ids)].astype(float).round(4).tolist()
    return {"owner": owner, "items": ids, "scores": rounded}


def user_lines(lists: Iterable[TopLists], item_ids: Sequence[str]) -> Iterator[Line]:
    for some in lists:
        for row, own in enumerate(zip(some.users, some.items.tolist(), some.scores, strict=True)):
            reasons = {"reasons": some.reasons[row]} if some.reasons else {}
            yield list_line(*own, item_ids) | reasons


def write_lists(
    out: Location, owner: str, lines: Iterable[Line], memory_limit: str, reasons: bool = False
) -> None:
    """Writes a row per ranked item. `owner` names the column for the list's user or source item."""
    select = f"""owner AS {identifier(owner)}, unnest(items) AS item, unnest(scores) AS score,
        generate_subscripts(items, 1) AS rank {", unnest(reasons) AS reason" * reasons}"""
    types = {"owner": "VARCHAR", "items": "VARCHAR[]", "scores": "DOUBLE[]", "reasons": "VARCHAR[]"}
    _write(out, lines, types, select, memory_limit)


def write_vectors(
    out: Location,
    owner: str,
    pairs: Iterable[tuple[str, Float[np.ndarray, "E"]]],
    memory_limit: str,
) -> None:
    """Writes a row for each pair of an id and a vector. `owner` names the column of ids."""
    lines = ({owner: name, "vector": vector.tolist()} for name, vector in pairs)
    _write(out, lines, {owner: "VARCHAR", "vector": "FLOAT[]"}, "*", memory_limit)


def write_semantic_ids(out: Location, ids: SemanticIds, memory_limit: str = MEMORY_LIMIT) -> None:
    """Writes a row of item, semantic_id, codes, suffix and version for each item."""
    columns = ids.columns()
    lines = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    types = "VARCHAR", "VARCHAR", "INTEGER[]", "INTEGER", "INTEGER"
    _write(out, lines, dict(zip(columns, types, strict=True)), "*", memory_limit)


def _write(
    out: Location, lines: Iterable[Line], types: dict[str, str], select: str, memory_limit: str
) -> None:
    suffix = out.suffix.lower()
    lines = _escape_formulas(lines) if suffix == ".csv" else lines
    with replacing(out) as draft:
        write_table(draft, lines, types, select, FORMATS[suffix], memory_limit)


def _escape_formulas(lines: Iterable[Line]) -> Iterator[Line]:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula."""
    quoted = set[str]()

    def as_text(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(as_text, value))
        if isinstance(value, str) and _FORMULA.match(value):
            quoted.add(value)
            return f"'{value}"
        return value

    for line in lines:
        yield {name: as_text(value) for name, value in line.items()}
    if quoted:
        logging.getLogger(__name__).warning(
            "Ids that a spreadsheet would run as formulas were given a leading apostrophe: %s, "
            "such as %.80r. Parquet and JSON lines keep them as they are.",
            f"{len(quoted):,}",
            min(quoted),
        )
