"""Hashes of the purchases that a run trained on, to detect their leak into a later run's test."""

import datetime
from typing import Any

import numpy as np
from jaxtyping import Bool

from recpilot_jax.data.reading.clock import Clock
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import spread
from recpilot_jax.model.card import LearntFrom
from recpilot_jax.model.learnt import (
    Learnt,
    PurchaseKeys,
    id_hashes,
    microseconds,
    purchase_keys,
    were_learnt,
    write_record,
)
from recpilot_jax.storage.paths import Location


def record_training(dataset: Dataset, earlier: Learnt, run_folder: Location) -> LearntFrom:
    """Describes the training sessions, and stores hashes of their purchases in the run folder.

    Both include what a warm start's model, `earlier`, was trained on. If that model's hashes are
    lost, none are stored.
    """
    stream, is_training, summary = dataset.clickstream, dataset.role == Role.TRAIN, dataset.summary
    trained, record = is_training[stream.session], ""
    if earlier.purchases is not None or earlier.until is None:
        own = _keys(dataset, trained)
        before = own[:0] if earlier.purchases is None else earlier.purchases
        record = write_record(run_folder, np.union1d(own, before))
    days = stream.day[trained]
    first, last = int(days.min()), int(days.max())
    until = (
        summary.get("last_training_time", "") if dataset.config.holds_out else summary["last_time"]
    )
    if earlier.until is not None and until and earlier.until > microseconds(until):
        until = datetime.datetime.fromtimestamp(earlier.until / 10**6, datetime.UTC).isoformat()
        last = max(last, _day_and_hour(dataset, earlier.until)[0])
    events = dataset.timeline.repeats.sum(where=is_training[dataset.timeline.session])
    return LearntFrom(
        *(not dataset.config.holds_out, int(is_training.sum()), int(events)),
        *(str(np.datetime64(first, "D")), str(np.datetime64(last, "D")), until, record),
        _test_days(dataset),
    )


def learnt_before(dataset: Dataset, earlier: Learnt) -> dict[str, Any] | None:
    """Counts the test purchases that a warm start's model was trained on, or None if unknown.

    If that model's purchase hashes are lost, every purchase up to the end of its data is counted.
    """
    stream, ordered = dataset.clickstream, dataset.in_order()
    is_tested = np.zeros(len(stream.item), bool)
    is_tested[spread(*ordered.truth_span(dataset.sessions(Role.TEST)))[1]] = True
    if earlier.purchases is not None:
        asked, others = _keys(dataset, is_tested), _keys(dataset, ~is_tested)
        learnt = were_learnt(earlier.purchases, asked, others)
    elif earlier.until is not None:
        bought = stream.only(is_tested & (stream.action == dataset.purchase))
        day, hour = _day_and_hour(dataset, earlier.until)
        learnt = 24 * bought.day + bought.hour <= 24 * day + hour
    else:
        return None
    is_exact = earlier.purchases is not None
    return {"purchases": int(learnt.sum()), "of": len(learnt), "exact": is_exact}


def _keys(dataset: Dataset, among: Bool[np.ndarray, "steps"]) -> PurchaseKeys:
    """Returns a hash of the user, item and time of each purchase among the events `among` marks."""
    stream = dataset.clickstream
    bought = stream.only(among & (stream.action == dataset.purchase))
    user, item = id_hashes(dataset.user_ids), id_hashes(dataset.item_ids)
    return purchase_keys(
        user[dataset.user[bought.session]], item[bought.item], bought.day, bought.hour
    )


def _day_and_hour(dataset: Dataset, time: int) -> tuple[int, int]:
    day, hour = Clock(dataset.format.time_zone).days_and_hours(np.array([time]))
    return int(day[0]), int(hour[0])


def _test_days(dataset: Dataset) -> int:
    config, summary = dataset.config, dataset.summary
    if config.holdout_days or not config.holds_out or "cuts" not in summary:
        return 0
    times = summary["cuts"]["test"], summary["last_time"]
    begins, ends = (_day_and_hour(dataset, microseconds(time))[0] for time in times)
    return max(ends - begins, 1)
