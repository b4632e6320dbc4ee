import pytest

from recpilot_jax.catalogue.attributes import infer_attribute
from recpilot_jax.catalogue.prices import find_prices
from recpilot_jax.data.reading.catalogue import read_fields
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.errors import RecPilotError
from recpilot_jax.reports.case import make_case
from recpilot_jax.reports.language import Language
from tests.reports import shop


@pytest.mark.parametrize(
    ("name", "values", "scale", "low", "numbers"),
    [
        ("price", ["$1,299.00", "$25.50"], "number", True, [1299, 25.5]),
        ("price", ["1.299,00 €", "25,5 €"], "number", True, [1299, 25.5]),
        ("price", ["1\u00a0299", "25"], "number", True, [1299, 25]),
        ("spin", ["1.400", "800"], "number", False, [1400, 800]),
        ("litres", ["1.400", "2"], "number", False, [1.4, 2]),
        ("price", ["5.00E+02", "on request", "ask"], "number", True, [500, None, None]),
        ("Price (EUR)", ["0", "1"], "number", True, [0, 1]),
        ("package_size", ["16 OZ", ".5 GA"], "number", False, [16, 0.5]),
        ("noise_db", ["41", "44.0"], "number", True, [41, 44]),
        ("energy_class", ["A++", "A", "D"], "grade", False, [8, 6, 3]),
        ("cordless", ["TRUE", "False", "yes"], "yes_no", False, [1, 0, 1]),
        ("cup", ["A", "B"], "choice", False, [None, None]),
    ],
)
def test_a_column_is_read_by_its_values(name, values, scale, low, numbers):
    attribute = infer_attribute(name, values)
    assert (attribute.scale, attribute.low_is_better) == (scale, low)
    assert [attribute.read(value).number for value in values] == numbers


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("maker_id", ["1", "2"]),
        ("about", ["long " * 30, "longer " * 30]),
        ("also", ['["a"]', "[]"]),
        ("code", [f"x{number}y" for number in range(99)]),
    ],
)
def test_ids_and_descriptions_are_not_compared(name, values):
    assert infer_attribute(name, values) is None


def test_the_user_can_overrule_a_column():
    catalogue = shop.catalogue(Litres="low", price="skip", brand="kind")
    assert catalogue.attributes["litres"].low_is_better
    assert ("price" in catalogue.attributes, catalogue.items("1")[0].kind) == (False, "Arvenna")
    for ways, cause in [
        ({"colour": "low"}, "none of: category"),
        ({"price": "up"}, "must be one of"),
        ({"brand": "high"}, "holds no numbers"),
    ]:
        with pytest.raises(RecPilotError, match=cause):
            shop.catalogue(**ways)


def test_numbers_of_other_units_are_not_compared():
    rows = "1,a mug,$5\n2,b mug,$9\n3,c mug,€1\n4,d mug,7\n5,e mug,n/a\n"
    catalogue = shop.catalogue(f"item,title,price\n{rows}")
    numbers = make_case(shop.record(items="12345"), catalogue, Language()).numbers["price"]
    assert str(numbers.tolist()) == "[5.0, 9.0, nan, 7.0, nan]"


def test_spellings_of_one_value_are_one():
    catalogue = shop.catalogue(shop.CSV.replace("fridge,Arvenna", "Fridge.,Arvenna"))
    assert [item.kind for item in catalogue.shelf("fridge")] == ["fridge"] * 4


@pytest.mark.parametrize(
    "name",
    [
        "margin",
        "grossmargin",
        "unit_cost",
        "cost",
        "purchase_price",
        "supplier",
        "in_stock",
        "landed_cost_incl_shipping",
        "return_rate",
        "gm_pct",
        "floor_price",
        "buyer_notes",
        "published",
        "variant taxable",
        "units_sold",
        "conversion",
        "vendor_fee",
        "store_rank",
        "annual_volume",
    ],
)
def test_a_column_not_known_to_be_for_shoppers_is_left_out_unless_it_is_named(name):
    text = f"item,title,{name},running_cost,delivery_cost\n1,a,5,6,7\n"
    assert list(shop.catalogue(text).fields["1"]) == ["title", "running_cost", "delivery_cost"]
    assert name in shop.catalogue(text, **{name: "high"}).attributes
    assert list(shop.catalogue(text, only=[name.upper()]).attributes) == [name]


def test_codes_are_no_quantities():
    text = "item,title,product_code,department_no,plant,number_of_doors\n1,a,5,6,007,2\n"
    assert list(shop.catalogue(text).attributes) == ["number_of_doors"]


def test_codes_dates_and_prices_are_known_however_they_are_named():
    header = "item,title,productid,product_code,department_no,created_at,msrp,saleprice,sizes"
    rows = (
        '1,a,7,FAN1001,N/A,2025-01-02,"1,499","1,299","36,38"',
        "2,b,8,FAN1002,4,2025-01-03,9,8,40",
    )
    catalogue = shop.catalogue("\n".join([header, *rows]))
    assert (list(catalogue.attributes), catalogue.price.label) == (["price", "sizes"], "price")
    assert catalogue.items("1")[0].values["price"].number == 1299


def test_a_column_with_no_clear_decimals_follows_the_others():
    catalogue = shop.catalogue('item,title,price,weight_kg\n1,a,"899,00","1,250"\n2,b,5,2\n')
    assert [item.values["weight_kg"].number for item in catalogue.items("12")] == [1.25, 2]


def test_more_is_better_only_where_the_name_says_so():
    text = "item,title,litres,width_cm,noise_db,cordless,published,gm_pct\n1,a,5,6,7,yes,yes,3\n"
    named = ["litres", "width_cm", "noise_db", "cordless", "published", "gm_pct"]
    found = shop.catalogue(text, only=named).attributes
    scales = {name: (own.scale, own.low_is_better) for name, own in found.items()}
    assert scales == dict.fromkeys(named, ("choice", False)) | {
        "litres": ("number", False),
        "noise_db": ("number", True),
        "cordless": ("yes_no", False),
    }


@pytest.mark.parametrize("name", ["product_type_name", "Product Category", "item_category"])
def test_the_kind_is_found_however_its_column_is_spelt(name):
    assert shop.catalogue(f"item,title,{name}\n1,a,Scarf\n").items("1")[0].kind == "Scarf"


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("Sale price,Regular price", ["18,25", ",75"]),
        ("price,sale_price", ["25 USD,18 USD", "75 USD,0"]),
        ("Variant Compare At Price,Variant Price", ["99,18", ",75"]),
        ("floor_price,msrp,UnitPrice", ["1,99,18", "2,99,75"]),
        ("list_price,price_dkk", ["99,18", "99,75"]),
        ("cost,price_excl_vat", ["1,18", "2,75"]),
        ("old price,price,final_price", ["99,25,18", "99,75,75"]),
    ],
)
def test_revenue_and_reports_both_take_what_the_shopper_pays(tmp_path, columns, cells):
    text = f"item,title,{columns}\n1,a,{cells[0]}\n2,b,{cells[1]}\n"
    (tmp_path / "items.csv").write_text(text)
    assert find_prices(read_fields(tmp_path / "items.csv", LogFormat())).of("12").tolist() == [
        18,
        75,
    ]
    catalogue = shop.catalogue(text)
    assert list(catalogue.attributes) == [catalogue.price.name]
    assert "variant" not in catalogue.price.label
    assert [item.values[catalogue.price.name].number for item in catalogue.items("12")] == [18, 75]


@pytest.mark.parametrize("name", ["energy_use", "water_use_litres", "cleaning_duration"])
def test_what_an_item_uses_up_is_not_better_for_being_high(name):
    catalogue = shop.catalogue(f"item,title,{name}\n1,a,5\n2,b,7\n")
    assert catalogue.only_shown == {name}
