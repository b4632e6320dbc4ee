"""Caches a text model's vectors in the user's cache folder, so that a text is encoded only once."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from recpilot_jax.data.text_model import TextModel
from recpilot_jax.storage.caches import cache_folder
from recpilot_jax.storage.sqlite import SqliteFile, StoreError

VERSION = 1
TEXTS_AT_ONCE = 4096
"""Vectors are stored after this many texts, so an interrupted command loses no more than those."""
_TABLE = "CREATE TABLE vectors (text TEXT PRIMARY KEY, vector BLOB)"


def cached_vectors(
    model: TextModel, texts: Sequence[str], advance: Callable[[int], None] = lambda done: None
) -> Float[np.ndarray, "texts D"]:
    """Returns the vectors of one or more texts. `advance` gets the number of texts done."""
    values = np.empty((0, 0), np.float32)
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        advance(start)
        part = _vectors(model, texts[start : start + TEXTS_AT_ONCE])
        if not start:
            values = np.empty((len(texts), part.shape[1]), np.float32)
        values[start : start + len(part)] = part
    return values


def _vectors(model: TextModel, texts: Sequence[str]) -> Float[np.ndarray, "texts D"]:
    known: dict[str, bytes] = {}
    # A cache that is read-only, full or damaged costs only time.
    with contextlib.suppress(OSError, StoreError), _cache(model).reading() as database:
        query = "SELECT text, vector FROM vectors WHERE text = ?"
        known = dict(row for text in texts for row in database.execute(query, (text,)))
    if new := [text for text in dict.fromkeys(texts) if text not in known]:
        found = dict(zip(new, map(bytes, model.encode(new).astype("<f4")), strict=True))
        with contextlib.suppress(OSError, StoreError), _cache(model).writing() as database:
            database.executemany("REPLACE INTO vectors VALUES (?, ?)", found.items())
        known |= found
    return np.frombuffer(b"".join(known[text] for text in texts), "<f4").reshape(len(texts), -1)


def _cache(model: TextModel) -> SqliteFile:
    path = cache_folder() / "text_vectors" / f"{model.digest[:32]}.sqlite"
    return SqliteFile(path, "a cache of text vectors", b"RPtv", VERSION, [_TABLE])
