"""Stores a model's training purchases as hashes, to refuse an offline test that overlaps them.

The file stays in the training run's folder, since it reveals who bought what. The exported model
holds only the file's digest and the time span of training. Each purchase is a 64-bit key, whose
high bits hash the user and the item, and whose low bits count the hours since 1970.
"""

import datetime
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import safetensors
from jaxtyping import Bool, UInt64

from recpilot_jax.data.reading.times import DAY
from recpilot_jax.data.timeline import Column
from recpilot_jax.errors import RecPilotError, require_version
from recpilot_jax.model.bundle import LEARNT, load_arrays, save_arrays
from recpilot_jax.model.card import Card, LearntFrom
from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location, resolved

PurchaseKeys = UInt64[np.ndarray, "N"]
VERSION = 1
RECORDS = "learnt"
"""The subfolder of a training run for files of hashed training purchases, named by digest."""
NEAR_HOURS = 26
"""The hours by which two logs' times for one purchase may differ, by time zone or a bare date."""
_HOUR_BITS = 22
_ANY_HOUR = np.uint64(2**_HOUR_BITS - 1)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Learnt(NamedTuple):
    """What is known about a model's training data. Both fields are None if nothing was stored."""

    purchases: PurchaseKeys | None = None
    """The sorted hashes of the training purchases, if the model is still in its run's folder."""
    until: int | None = None
    """The time of the last training event, in microseconds since 1970."""


def read_learnt(export: Location, card: Card) -> Learnt:
    if (learnt := card.learnt_from) is None:
        return Learnt()
    places = resolved(export).parent / RECORDS / f"{learnt.record}.safetensors", export / LEARNT
    path = next((path for path in places if path.exists()), None)
    return Learnt(_read_record(path) if path else None, learnt_until(learnt))


def learnt_until(learnt: LearntFrom) -> int:
    """Returns the time of the last training event, or the end of its day if only that is stored."""
    day_ends = (np.datetime64(learnt.last_day).astype(int).item() + 1) * DAY - 1
    return microseconds(learnt.last_time) if learnt.last_time else day_ends


def _read_record(path: Location) -> PurchaseKeys:
    try:
        arrays = load_arrays(path)
    except safetensors.SafetensorError as error:
        raise RecPilotError(f"{path} is damaged: {error}") from error
    (version,) = arrays.get("version", [VERSION])
    require_version(path, version, VERSION)
    return arrays["purchases"]


def write_record(run_folder: Location, purchases: PurchaseKeys) -> str:
    """Stores hashed training purchases in a run's folder, and returns the file's digest."""
    digest = hashlib.sha256(purchases.data).hexdigest()[:32]
    if not (path := run_folder / RECORDS / f"{digest}.safetensors").exists():
        with replacing(path) as draft:
            save_arrays(draft, {"purchases": purchases, "version": np.array([VERSION])})
    return digest


def microseconds(time: str) -> int:
    """Parses an ISO 8601 time into microseconds since 1970."""
    return round(datetime.datetime.fromisoformat(time).timestamp() * 10**6)


def id_hashes(ids: Sequence[str]) -> UInt64[np.ndarray, "ids"]:
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in ids)
    return np.frombuffer(b"".join(digests), "<u8")


def purchase_keys(
    user: UInt64[np.ndarray, "N"], item: UInt64[np.ndarray, "N"], day: Column, hour: Column
) -> PurchaseKeys:
    """Packs each purchase's user hash, item hash and time into 64 bits. An hour < 0 is unknown."""
    hours = (24 * day.astype(np.int64) + hour).astype(np.uint64) & _ANY_HOUR
    return (user * _ODD + item) & ~_ANY_HOUR | np.where(hour < 0, _ANY_HOUR, hours)


def without_user(keys: PurchaseKeys, user: str, items: Sequence[str]) -> PurchaseKeys:
    """Returns the hashed purchases that are not the user's, of any of the `items`."""
    untimed = np.full(len(items), -1)
    theirs = purchase_keys(id_hashes([user]), id_hashes(items), untimed, untimed)
    return keys[~np.isin(keys | _ANY_HOUR, theirs)]


def were_learnt(
    learnt: PurchaseKeys, asked: PurchaseKeys, others: PurchaseKeys
) -> Bool[np.ndarray, "N"]:
    """Says which test purchases, `asked`, match a training one, `learnt`, at about the same time.

    A training purchase at a slightly different time may be a separate purchase of the same item. It
    does not count as a match if it is among `others`, the same users' other known purchases.
    """
    is_timed = asked != asked | _ANY_HOUR
    in_its_hour = is_timed & np.isin(asked, learnt)
    near = count_near(learnt, asked, NEAR_HOURS)
    return in_its_hour | (near > count_near(np.sort(others), asked, 2 * NEAR_HOURS))


def count_near(keys: PurchaseKeys, asked: PurchaseKeys, hours: int) -> Column:
    """For each purchase in `asked`, counts those in `keys` of its user and item within `hours`.

    Both hold hashed purchases, and `keys` is sorted.
    """

    def between(low: PurchaseKeys, high: PurchaseKeys) -> Column:
        return np.searchsorted(keys, high, "right") - np.searchsorted(keys, low)

    first, untimed, reach = asked & ~_ANY_HOUR, asked | _ANY_HOUR, np.uint64(hours)
    timed = between(np.maximum(asked, first + reach) - reach, asked + reach)
    return np.where(asked == untimed, between(first, untimed), timed + between(untimed, untimed))
