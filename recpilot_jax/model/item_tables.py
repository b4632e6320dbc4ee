"""An export's `related.safetensors`: sparse matrices and totals with a row for each item.

The file has its own list of ids, so it stays valid when items are added to the model.
"""

import json
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from scipy import sparse

from recpilot_jax.catalogue.baskets import Baskets
from recpilot_jax.catalogue.item_counts import Totals
from recpilot_jax.catalogue.text import Pieces

Arrays = dict[str, np.ndarray]
_PARTS = {"data": np.float32, "indices": np.int32, "indptr": np.int64}


def item_tables(
    ids: Sequence[str], baskets: Baskets, totals: Totals, descriptions: sparse.csr_array | None
) -> Arrays:
    """Flattens the tables for an export. Row i is the item `ids[i]`, and a table may end early."""
    tables = {"baskets": baskets.sessions, "evidence": baskets.evidence}
    tables |= {} if descriptions is None else {"descriptions": descriptions}
    by_item = {"exposure": baskets.exposure} | {f"totals/{x}": totals[x] for x in totals}
    return _flat(ids, tables) | {name: x.astype(np.float32) for name, x in by_item.items()}


def _flat(ids: Sequence[str], tables: Mapping[str, sparse.csr_array]) -> Arrays:
    arrays = {"ids": np.frombuffer(json.dumps(list(ids)).encode(), np.uint8)}
    for name, table in tables.items():
        arrays |= {f"{name}/{x}": getattr(table, x).astype(kind) for x, kind in _PARTS.items()}
    return arrays


def with_descriptions(arrays: Arrays, texts: Mapping[str, str], pieces: Pieces) -> Arrays:
    """Adds a bag of SentencePiece tokens to the stored `arrays` for each new item of `texts`."""
    ids, data, columns, edges = (arrays[x] for x in ("ids", *(f"descriptions/{x}" for x in _PARTS)))
    stored = json.loads(ids.tobytes())
    new = sorted(texts.keys() - set(stored))
    old = sparse.csr_array((data, columns, edges), (len(stored), len(pieces.weights)))
    bags = sparse.vstack([old, pieces.bags([texts[item] for item in new])[:, :-1]], "csr")
    return arrays | _flat(stored + new, {"descriptions": bags})


class ItemTables:
    """Reads the stored tables with a row for each of `item_ids`. An export may lack any of them."""

    def __init__(self, arrays: Arrays | None, item_ids: Sequence[str]) -> None:
        self._arrays, self._size = arrays or {}, len(item_ids)
        numbers = {item: number for number, item in enumerate(item_ids)}
        stored = json.loads(arrays["ids"].tobytes()) if arrays else []
        self._numbers = np.array([numbers.get(item, -1) for item in stored], np.int32)

    def descriptions(self) -> sparse.csr_array | None:
        """Returns each item's bag of word pieces."""
        stored = self._rows("descriptions")
        return None if stored is None else stored.tocsr()

    def baskets(self) -> Baskets | None:
        """Returns the joint purchases. With no stored evidence, the counts stand in for it."""
        if (sessions := self._pairs("baskets")) is None:
            return None
        evidence = self._pairs("evidence")
        return Baskets(sessions, sessions if evidence is None else evidence, self._each("exposure"))

    def totals(self) -> Totals:
        names = (x.removeprefix("totals/") for x in self._arrays if x.startswith("totals/"))
        return {name: self._each(f"totals/{name}") for name in names}

    def _each(self, name: str) -> Float[np.ndarray, "items"]:
        stored, values = self._arrays.get(name, np.zeros(0)), np.zeros(self._size)
        numbers = self._numbers[: len(stored)]
        values[numbers[numbers >= 0]] = stored[numbers >= 0]
        return values

    def _pairs(self, name: str) -> sparse.csr_array | None:
        if (stored := self._rows(name)) is None:
            return None
        other = self._numbers[stored.col]
        places = stored.row[other >= 0], other[other >= 0]
        return sparse.csr_array((stored.data[other >= 0], places), (self._size, self._size))

    def _rows(self, name: str) -> sparse.coo_array | None:
        if f"{name}/data" not in self._arrays:
            return None
        data, column, edges = (self._arrays[f"{name}/{part}"] for part in _PARTS)
        row = np.repeat(self._numbers[: len(edges) - 1], np.diff(edges))
        shape = self._size, column.max(initial=0) + 1
        return sparse.coo_array((data[row >= 0], (row[row >= 0], column[row >= 0])), shape)
