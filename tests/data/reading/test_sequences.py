import pytest

import recpilot_jax
from recpilot_jax import RecPilotError
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.protocol import HeldOut

CLEAN = "u 9 007 7 9 2\nv 2 7 9\n"


@pytest.fixture
def prepare(tmp_path):
    def prepare_text(text, name="log.txt", **options):
        (tmp_path / "log.txt").write_bytes(text.encode())
        out = tmp_path / "out"
        recpilot_jax.prepare_log(tmp_path / name, out, "sequences", min_item_events=1, **options)
        return Dataset(out)

    return prepare_text


def test_items_keep_their_order_and_the_last_two_are_held_out(prepare):
    dataset = prepare(CLEAN)
    ids = dataset.item_ids
    assert [ids[item] for item in dataset.timeline.item] == [
        "9",
        "007",
        "7",
        "9",
        "2",
        "2",
        "7",
        "9",
    ]
    assert [ids[item] for item in HeldOut(dataset, Role.TEST).items] == ["2", "9"]
    assert [ids[item] for item in HeldOut(dataset, Role.VALIDATION).items] == ["9", "7"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff u\t9\t007  7 9 2 \r\n\r\n \r\nv 2\u00a07 9",
        "user_id item_id\nu 9\nv 2\nu 007\nu 7\nv 7\nv 9\nu 9 2\n",
    ],
)
def test_other_ways_to_write_it_give_the_same_data(prepare, text):
    clean = prepare(CLEAN).fingerprint
    assert prepare(text).fingerprint == clean


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("u 1 2 3\n\nv\n", {}, "line 3: the item is missing"),
        ("u 1 2 3\nv 1,2\n", {}, "line 2: it has a separator other than"),
        ("user,item,time\nu,1,0\n", {}, "does not have lines of `user item item"),
        ("u" + " 1" * 70_001, {}, "line 1: its user has over 70,000 items"),
        (CLEAN, {"holdout_days": 1}, "has no times"),
        (CLEAN, {"header": ["a"]}, "takes no --header"),
    ],
    ids=range(6),
)
def test_bad_input_names_its_cause(prepare, text, options, message):
    with pytest.raises(RecPilotError, match=message):
        prepare(text, **options)


def test_several_files_have_no_order(prepare, tmp_path):
    (tmp_path / "more.txt").write_text(CLEAN)
    with pytest.raises(RecPilotError, match="takes one file"):
        prepare(CLEAN, "*.txt")


def test_beauty_has_its_published_counts(real_data, tmp_path):
    log = real_data / "amazon-2014/Beauty.txt"
    summary = recpilot_jax.prepare_log(log, tmp_path, "sequences", min_item_events=1)
    read = summary["read"]
    assert (read["users"], read["items"], read["events"]) == (22_363, 12_101, 198_502)
    assert summary["sessions"]["test"] == summary["sessions"]["validation"] == 22_363
