import numpy as np
import pytest

from recpilot_jax.catalogue.text import PieceRegression, Pieces, TextModel, item_text


def test_a_lone_value_keeps_its_columns_name():
    fields = {"title": "Kettle", "doors": "3", "notes": "<b>very</b> quiet", "size": None}
    assert item_text(fields) == "doors:3 b very b quiet Kettle"


def test_a_word_keeps_its_marks():
    assert item_text({"title": "काली, केला"}) == "काली केला"
    texts = [item_text({"brand": name}) for name in ("M\u00fcller", "Mu\u0308ller")]
    bags = Pieces.learn([texts[0], "other"]).bags(texts).toarray()
    np.testing.assert_array_equal(*bags)


def test_texts_with_nothing_known_are_counted():
    assert Pieces.learn(["steel kettle"]).unreadable(["", "牙刷", "kettle 牙刷"]) == 2


def test_a_new_item_gets_the_row_of_those_that_read_like_it():
    kinds = ["steel kettle", "wool socks", "电动 牙刷"]
    texts = [f"{kinds[n % 3]} model {n}" for n in range(90)]
    pieces = Pieces.learn(texts)
    vectors = PieceRegression(pieces.bags(texts)).fit(np.eye(3)[np.arange(90) % 3])
    rows = TextModel(pieces, vectors).rows(["Blue WOOL socks", "牙刷", "kettle", ""])
    assert rows[:3].argmax(-1).tolist() == [1, 2, 0]
    assert rows[3] == pytest.approx(1 / 3, abs=0.2)


@pytest.mark.parametrize("texts", [["a"], ["x" * 5000, "7"], ["same"] * 50])
def test_a_poor_catalogue_still_gives_pieces(texts):
    assert np.isfinite(Pieces.learn(texts).bags([*texts, "other"]).toarray()).all()
