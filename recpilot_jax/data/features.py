"""Maps the values of a log's --features columns to indices into their embedding tables.

The mapping is fixed and not fitted to the log, so training and serving need no shared vocabulary.
"""

import functools
import math
import re
import zlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from recpilot_jax.policy.batch import FEATURE_ROWS

MISSING = 0.0
NUMBER_ROWS = 127
"""Numeric values use this many rows of a feature's embedding table: a log scale centred on 0."""
ROWS_FOR_A_DOUBLING = 2
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)


@functools.lru_cache(2**16)
def feature_place(text: str | None) -> float:
    """Returns a feature value's embedding row: hashed for text, interpolated for a number."""
    if not text or text.lower() == "nan":
        return MISSING
    if _NUMBER.fullmatch(text):
        number, reach = float(text), NUMBER_ROWS // 2
        size = min(ROWS_FOR_A_DOUBLING * math.log2(1 + abs(number)), reach)
        return 1 + reach + math.copysign(size, number)
    hashed = zlib.crc32(text.casefold().encode(errors="replace"))
    return 1 + NUMBER_ROWS + hashed % (FEATURE_ROWS - NUMBER_ROWS - 1)


def feature_indices(
    columns: Sequence[Sequence[str | None]], events: int
) -> Float[np.ndarray, "events C"]:
    places = np.zeros((events, len(columns)), np.float32)
    for number, texts in enumerate(columns):
        places[:, number] = np.fromiter(map(feature_place, texts), np.float32, events)
    return places
