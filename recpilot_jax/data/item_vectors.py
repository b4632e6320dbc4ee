"""Pretrained item vectors, and the two files that hold them in a prepared dataset."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from recpilot_jax.errors import RecPilotError
from recpilot_jax.storage.files import read_manifest, write_json

VERSION = 1
VECTOR_FILES = VALUES, INDEX = "item_vectors.npy", "item_vectors.json"


class ItemVectors(NamedTuple):
    """The pretrained vectors of the catalogue's items. An item with no vector is not in `ids`."""

    ids: list[str]
    values: Float[np.ndarray, "items D"]
    """One finite float32 row for each id. It is read-only if it comes from a dataset."""
    text_model: str
    """The model that encoded the titles, or "" for the catalogue's own `embedding` column."""

    def by_id(self) -> dict[str, Float[np.ndarray, "D"]]:
        return dict(zip(self.ids, self.values, strict=True))

    def of(self, ids: Sequence[str]) -> Float[np.ndarray, "ids D"]:
        """Returns the vectors of `ids`, with zeros for an item that has none."""
        row_of = {item: row for row, item in enumerate(self.ids)}
        rows = np.array([row_of.get(item, -1) for item in ids], np.int64)
        found = self.values[rows]
        found[rows < 0] = 0
        return found


def write_vectors(folder: Path, vectors: ItemVectors) -> None:
    """Stores the vectors. The index holds a hash of the values, so it changes whenever they do."""
    np.save(folder / VALUES, vectors.values)
    digest = hashlib.sha256(vectors.values.data).hexdigest()
    index = {"text_model": vectors.text_model, "sha256": digest, "ids": vectors.ids}
    write_json(folder / INDEX, {"version": VERSION} | index)


def stored_vectors(folder: Path) -> ItemVectors | None:
    """Memory-maps the vectors in a dataset's folder, or returns None if it has none."""
    if not (folder / INDEX).exists():
        return None
    index = read_manifest(folder / INDEX, VERSION, "item vectors")
    try:
        values = np.asarray(np.load(folder / VALUES, mmap_mode="r"))
    except (ValueError, EOFError, FileNotFoundError) as error:
        raise RecPilotError(f"{folder / VALUES} is damaged. Prepare the log again.") from error
    return ItemVectors(index["ids"], values, index["text_model"])
