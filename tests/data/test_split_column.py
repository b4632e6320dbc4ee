import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import RecPilotError
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import spread
from recpilot_jax.evaluation.protocol import HeldOut

ROWS = [
    ("u", "a", "purchase", "2026-01-01", "train"),
    ("u", "b", "purchase", "2026-01-02", "train"),
    ("u", "c", "click", "2026-01-03", "train"),
    ("u", "d", "click", "2026-01-04", "validation"),
    ("u", "e", "purchase", "2026-01-05", "validation"),
    ("u", "f", "purchase", "2026-01-06", "validation"),
    ("u", "g", "click", "2026-01-06", "test"),
    ("u", "a", "purchase", "2026-01-07", "test"),
    ("u", "a", "purchase", "2026-01-08", "test"),
    ("u", "h", "purchase", "2026-01-08", "test"),
    ("browser", "a", "purchase", "2026-01-01", "train"),
    ("browser", "b", "click", "2026-01-09", "test"),
    ("new", "b", "purchase", "2026-01-09", "test"),
]


@pytest.fixture
def prepare(tmp_path):
    def prepare_rows(rows, **options):
        log = pd.DataFrame(rows, columns=["user", "item", "action", "time", "Fold"])
        columns = {"split": "fold"}
        recpilot_jax.prepare_log(log, tmp_path, columns=columns, min_item_events=1, **options)
        return Dataset(tmp_path)

    return prepare_rows


def asked(dataset, role):
    """Each held-out user's history and truth, as letters."""
    held_out, ids = HeldOut(dataset, role), dataset.item_ids
    row, step = spread(*dataset.history_span(held_out.sessions))
    return {
        dataset.user_ids[dataset.user[session]]: tuple(
            "".join(sorted(ids[item] for item in items))
            for items in (dataset.timeline.item[step[row == number]], held_out.bought(number))
        )
        for number, session in enumerate(held_out.sessions)
    }


@pytest.mark.parametrize("options", [{}, {"keep_file_order": True}, {"sessions": "9999h"}])
def test_a_user_is_asked_for_all_purchases_of_a_part_from_all_that_came_before(prepare, options):
    dataset = prepare(ROWS[::-1], **options)
    assert asked(dataset, Role.VALIDATION) == {"u": ("abc", "ef")}
    assert asked(dataset, Role.TEST) == {"new": ("", "b"), "u": ("abcdef", "ah")}
    assert sorted(dataset.item_ids[: dataset.tokens.num_items]) == ["a", "b", "c"]
    assert dataset.summary["split_rows"] == {"train": 4, "validation": 3, "test": 6}


def test_with_no_validation_rows_the_last_training_purchase_serves(prepare):
    dataset = prepare([row for row in ROWS if row[-1] != "validation"])
    assert asked(dataset, Role.VALIDATION) == {"u": ("a", "b")}
    assert asked(dataset, Role.TEST)["u"] == ("abc", "ah")
    assert dataset.tokens.num_items == 1


def test_the_parts_may_be_spelled_as_people_do(prepare):
    clean = prepare(ROWS).fingerprint
    spelled = {"train": " Training", "validation": "VAL", "test": "Test "}
    assert prepare([(*row[:4], spelled[row[4]]) for row in ROWS]).fingerprint == clean


def test_a_few_test_purchases_that_are_also_in_training_are_left_out(prepare):
    rows = [*ROWS, (*ROWS[-1][:4], "train")]
    dataset = prepare(rows)
    assert list(asked(dataset, Role.TEST)) == ["u"]
    assert dataset.summary["dropped"]["test_repeats"]["rows"] == 1
    assert "new" in asked(prepare(rows, include_rows=["test_repeats"]), Role.TEST)


def changed(old, new):
    return [(*row[:4], new if row[4] == old else row[4]) for row in ROWS]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (changed("test", "validation"), {}, "'fold' has no test rows"),
        (changed("train", "validation"), {}, "no train rows"),
        (changed("test", "holdout"), {}, "row 7: the split 'holdout' is not train, validation or"),
        (changed("test", None), {}, "the split is missing"),
        (ROWS[:7], {}, "None of the 1 test rows of 'fold' is a purchase"),
        (
            [*ROWS, ("new", "a", "click", "2026-02-01", "train")],
            {},
            "train rows after the test rows of 1 user.*'new'.*2026-01-09.*2026-02-01",
        ),
        ([*ROWS, ("u", "a", "click", "2026-01-05", "train")], {}, "train rows after the valid"),
        ([*ROWS, ("u", "a", "click", "2026-01-07", "val")], {}, "validation rows after the test"),
        (
            [*ROWS[:2], (*ROWS[1][:4], "test")],
            {},
            "1 of the test's 1 purchases are also in the earlier parts",
        ),
        (ROWS, {"holdout_days": 7}, "split column of its own"),
        (ROWS, {"holds_out": False}, "split column of its own"),
    ],
)
def test_a_split_that_cannot_be_tested_is_refused(prepare, tmp_path, rows, options, message):
    with pytest.raises(RecPilotError, match=message):
        prepare(rows, **options)
    assert not list(tmp_path.iterdir())
