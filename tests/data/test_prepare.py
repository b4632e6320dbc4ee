import collections
import csv
import json
import random

import numpy as np
import pytest

from recpilot_jax import RecPilotError
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.prepare import Source, prepare
from recpilot_jax.data.reading.formats import FORMATS
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.policy.tokens import ACTIONS
from tests.appliance_shop import write_appliance_shop
from tests.fixtures import DAY, contents

LAST = [("z", "z", "click", 0), ("z", "z", "purchase", DAY)]
"""Another user, who gives any log a purchase and a training event."""


def steps(dataset, session):
    (start,), (end,) = dataset.span(np.array([session]))
    actions, items = dataset.timeline.action[start:end], dataset.timeline.item[start:end]
    return [(ACTIONS[a], dataset.item_ids[i]) for a, i in zip(actions, items, strict=True)]


def test_times_a_second_apart_keep_their_order(prepared):
    rows = [("u", "a", "click", 1511544071), ("u", "b", "cart", 1511544070)]
    assert steps(prepared(rows + LAST), 0) == [("cart", "b"), ("click", "a")]


def test_repeats_collapse_into_the_first_and_are_counted(prepared):
    dataset = prepared([("u", item, "click", t) for t, item in enumerate("abaa")] + LAST)
    assert steps(dataset, 0) == [("click", "a"), ("click", "b")]
    assert dataset.timeline.repeats[:2].tolist() == [3, 1]


def test_ties_go_by_the_funnel_and_then_in_no_order_that_a_model_could_learn(prepared):
    rows = [
        (u, i, a, 5) for u in "uv" for a in ("cart", "click", "favorite") for i in range(10, 30)
    ]
    dataset = prepared(rows + LAST)
    first, second = steps(dataset, 0), steps(dataset, 1)
    assert [action for action, _ in first] == np.repeat(ACTIONS[:3], 20).tolist()
    assert first[:20] != sorted(first[:20]) and first != second
    assert steps(prepared(rows + LAST, seed=1), 0) != first
    in_file_order = steps(prepared(rows + LAST, keep_file_order=True), 0)
    assert in_file_order == [(action, str(item)) for _, item, action, _ in rows[:60]]


def test_the_order_of_rows_plays_no_part(prepared, shop):
    rows = [line.split(",") for line in shop.log.read_text().split()[1:]]
    rows = [(*row[:3], int(row[3]) // DAY * DAY) for row in rows]
    expected = prepared(rows).fingerprint
    random.Random(0).shuffle(rows)
    assert prepared(rows).fingerprint == expected


def days(user, pattern):
    actions = {"c": "click", "B": "purchase"}
    return [(user, "a", actions[x], day * DAY) for day, x in enumerate(pattern) if x != " "]


def roles(dataset):
    letters = np.array(list("tVT-"))[dataset.role]
    return ["".join(letters[dataset.user == user]) for user in range(len(dataset.user_ids))]


def test_nothing_from_the_validation_session_on_is_trained_on(prepared):
    patterns = ["cBcBcBc", "ccBc", "BcB", "B", "cc"]
    dataset = prepared([row for user, text in enumerate(patterns) for row in days(user, text)])
    assert roles(dataset) == ["tttV-T-", "ttT-", "--T", "-", "tt"]


def test_a_split_at_one_time_trains_on_nobodys_future(prepared):
    rows = days(0, "cBcBBBB") + days(1, "BBccccc") + days(2, "    B B")
    assert roles(prepared(rows, holdout_days=2, split=None)) == ["tttV-T-", "ttt----", "VT"]


def test_the_vocabulary_comes_from_training_events_alone(prepared):
    rows = [("u", "old", "click", 0)] * 2 + [("u", "new", "click", 0)]
    dataset = prepared(rows + [("u", "new", "purchase", DAY)] * 9, min_item_events=2)
    assert (dataset.item_ids, dataset.tokens.num_items) == (["old", "new"], 1)
    assert (dataset.summary["events"], dataset.summary["dropped"]["rare_items"]["events"]) == (
        2,
        10,
    )


def test_tmall2014_equals_an_independent_count(tmall_log, tmp_path):
    dataset = prepare(
        Source(tmall_log, FORMATS["tmall2014"]), tmp_path, DataConfig(split="last_purchase")
    )
    with tmall_log.open() as file:
        rows = [
            (*row[:3], tuple(map(int, row[3].split("-")))) for row in list(csv.reader(file))[1:]
        ]
    buying = collections.defaultdict(set)
    for user, _, action, day in rows:
        if action == "1":
            buying[user].add(day)
    cut = {user: sorted(found)[-2:][0] for user, found in buying.items()}
    counts = collections.Counter(i for user, i, _, day in rows if day < cut.get(user, (13,)))
    vocabulary = {item for item, count in counts.items() if count >= 5}
    assert set(dataset.item_ids[: dataset.tokens.num_items]) == vocabulary
    assert dataset.summary["events"] == sum(row[1] in vocabulary for row in rows)
    assert dataset.summary["read"]["events"] == 182_880
    assert len(dataset.sessions(Role.TEST)) == 734


def test_parts_of_any_size_give_the_same_folder(shop, shop_data, tmp_path, monkeypatch):
    monkeypatch.setattr("recpilot_jax.data.ordering.BYTES_FOR_AN_EVENT", 3 * 10**7)
    shares = []
    small = prepare(shop, tmp_path, shop_data.config, lambda _, share: shares.append(share))
    assert len(shares) > 15 and shares == sorted(shares)
    assert contents(small.folder) == contents(shop_data.folder)


def test_the_summary_says_what_was_found(prepared):
    rows = [("u", "a", "click", 0), ("u", "a", "purchase", DAY), ("u", "b", "click", DAY)]
    summary = prepared([*rows, ("u", "b", "purchase", DAY + 1), ("", "", "", "")]).summary
    assert summary["read"]["actions"] == {"click": 2, "favorite": 0, "cart": 0, "purchase": 2}
    assert summary["last_time"] == "1970-01-02T00:00:01+00:00"
    assert summary["purchases_seen_before"] == 0.5
    assert summary["dropped"]["empty_rows"]["rows"] == 1


def test_a_failure_leaves_the_earlier_data_whole(prepared):
    folder = prepared(LAST).folder
    before = contents(folder)
    with pytest.raises(RecPilotError, match=r"no purchases.*--columns action="):
        prepared(LAST[:1])
    with pytest.raises(RecPilotError, match=r"too small.*2 events.*MIN_ITEM_EVENTS"):
        prepared(LAST, min_item_events=5)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(RecPilotError, match=r"other files \(notes.txt\)"):
        prepared(LAST)
    (folder / "notes.txt").unlink()
    assert contents(folder) == before


def test_arrays_are_mapped_and_an_unknown_version_is_refused(prepared):
    dataset = prepared(LAST)
    assert isinstance(dataset.timeline.item.base, np.memmap)
    path = dataset.folder / "dataset.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(RecPilotError, match="format version 99"):
        Dataset(dataset.folder)


def test_the_appliance_shop_is_seeded_labelled_and_describes_its_fridges(shop, shop_data, tmp_path):
    write_appliance_shop(tmp_path, shoppers=60)
    assert contents(tmp_path) == contents(shop.log.parent)
    assert shop_data.made_up and shop_data.summary["catalogue"]["log_items_not_listed"] == 0
    fridge = next(csv.DictReader(shop.catalogue.read_text().splitlines()))
    assert all(fridge[name] for name in ("doors", "litres", "energy_class", "price"))
