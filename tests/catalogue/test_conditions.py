import pandas as pd
import pytest

from recpilot_jax.catalogue.columns import Columns
from recpilot_jax.data.reading.catalogue import read_fields
from recpilot_jax.data.reading.conditions import comparisons
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.errors import RecPilotError

NAMES = "kind", "price", "in stock", "energy_class", "size", "code", "weight"
ROWS = {
    "a": ("Home and Garden", "1.299,00 €", "yes", "A", "2 kg", "007", "1,250"),
    "b": ("toys|Books", "19,90 €", "No", "C", "500 g", "7", "2"),
    "c": ("Toys", None, "true", "B", None, "7.0", "0,750"),
    "d": (None, None, "preorder", None, None, None, None),
}
COLUMNS = Columns({x: dict(zip(NAMES, row, strict=True)) for x, row in ROWS.items()}, "abcde")


def passing(where):
    masks = [COLUMNS.passing(comparison) for comparison in comparisons(where)]
    return "".join(item for place, item in enumerate("abcde") if all(x[place] for x in masks))


@pytest.mark.parametrize(
    ("where", "items"),
    [
        (None, "abcde"),
        ("kind=toys", "bc"),
        ("Kind == 'home and garden' AND price > 1000", "a"),
        ("kind != books", "ac"),
        ("kind=books|Home and Garden", "ab"),
        ({"kind": ["books", "toys"], "price": {"<=": 19.9, ">": 0}}, "b"),
        ({"in_stock": True}, "ac"),
        (["in stock=no", {"price": 19.9}], "b"),
        ("energy_class>=B", "ac"),
        ({"in_stock": {"!=": False}}, "acd"),
        ("code=007", "a"),
        ("code=7", "bc"),
        ({"kind": "Black and Decker"}, ""),
        ("weight>=2", "b"),
        ("kind='; DROP TABLE catalogue; --", ""),
        ({"kind": "__import__('os').system('false')"}, ""),
    ],
)
def test_a_condition_picks_its_items(where, items):
    assert passing(where) == items


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("colour=red", "no column 'colour'. It has kind, price"),
        ("read_csv('/etc/passwd')=1", "no column"),
        ("kind=toys or price<5", "Cannot read the condition"),
        ("kind!=toys,books", r"kind!=toys\|books"),
        ("kind=toys or books", r"as kind=toys\|books"),
        ({"kind": "toys, books"}, "several values as a list"),
        ("kind!=toys and in_stock", "No item has the kind"),
        ("", "Cannot read the condition"),
        (7, "Cannot read the condition"),
        ("price<cheap", "needs a number"),
        ("price<nan", "needs a number"),
        ("kind<5", "needs numbers in one unit"),
        ("size<5", "needs numbers in one unit"),
        ({"price": {"like": 5}}, "The operators are"),
        ({"price": {"<": [1, 2]}}, "needs one text or number"),
        ({"price": None}, "needs one text or number"),
        (["price<5"] * 33, "32 comparisons"),
    ],
)
def test_a_bad_condition_is_named(where, cause):
    with pytest.raises(RecPilotError, match=cause):
        passing(where)


def meeting(condition, fields):
    (comparison,) = comparisons(condition)
    return Columns(fields, list(fields)).passing(comparison).tolist()


@pytest.mark.parametrize("zero", ["0", "0.0", False])
def test_numbers_match_as_numbers(zero):
    fields = {item: {"stock": item} for item in ("0", "0.0", "0.00", "3")}
    assert meeting({"stock": {"!=": zero}}, fields) == [False, False, False, True]


@pytest.mark.parametrize("form", ["pandas", "parquet", "jsonl", "xlsx"])
def test_a_typed_number_is_never_read_again(tmp_path, form):
    items = pd.DataFrame({"item": list("abc"), "title": "x", "weight_kg": [1.125, 2.375, 120.125]})
    if form != "pandas":
        path = tmp_path / f"items.{form}"
        write = {"parquet": items.to_parquet, "xlsx": items.to_excel}.get(form)
        write(path, index=False) if write else items.to_json(path, orient="records", lines=True)
        items = path
    fields = read_fields(items, LogFormat())
    assert meeting("weight_kg<=3", fields) == [True, True, False]
    assert fields["c"]["weight_kg"] == "120.1250"  # No column's decimal comma makes this 120,125.
