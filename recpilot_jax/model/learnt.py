"""The purchases that a model was trained on, as sorted hashes, so that a test of them is refused.

A key's high bits hash the user and the item, and its low bits count the hours since 1970.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, UInt64

from recpilot_jax.data.timeline import Column

PurchaseKeys = UInt64[np.ndarray, "N"]
_HOUR_BITS = 22
_ANY_HOUR = np.uint64(2**_HOUR_BITS - 1)
_ODD = np.uint64(0x9E3779B97F4A7C15)


def id_hashes(ids: Sequence[str]) -> UInt64[np.ndarray, "ids"]:
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in ids)
    return np.frombuffer(b"".join(digests), "<u8")


def purchase_keys(
    user: UInt64[np.ndarray, "N"], item: UInt64[np.ndarray, "N"], day: Column, hour: Column
) -> PurchaseKeys:
    """Builds keys from hashed ids. A purchase whose hour is negative is known by its ids alone."""
    hours = (24 * day.astype(np.int64) + hour).astype(np.uint64) & _ANY_HOUR
    return (user * _ODD + item) & ~_ANY_HOUR | np.where(hour < 0, _ANY_HOUR, hours)


def were_learnt(
    learnt: PurchaseKeys, asked: PurchaseKeys
) -> tuple[Bool[np.ndarray, "N"], Bool[np.ndarray, "N"]]:
    """Returns which purchases surely were learnt, and which may have been, for lack of a time."""

    def any_between(low: PurchaseKeys, high: PurchaseKeys) -> Bool[np.ndarray, "N"]:
        return np.searchsorted(learnt, high, "right") > np.searchsorted(learnt, low)

    untimed = asked | _ANY_HOUR
    is_timed = asked != untimed
    perhaps = any_between(np.where(is_timed, untimed, asked & ~_ANY_HOUR), untimed)
    return is_timed & any_between(asked, asked), perhaps
