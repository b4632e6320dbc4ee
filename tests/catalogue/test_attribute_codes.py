import numpy as np

from recpilot_jax.catalogue.attribute_codes import AttributeCodes
from recpilot_jax.catalogue.text import (
    PieceRegression,
    Pieces,
    TextModel,
    described_bags,
    item_text,
)

ITEMS = [
    {"title": f"thing {n}", "price": f"${10 * n}.99", "brand_id": f"{n % 3}", "sku": f"s{n}"}
    | {"tags": "1|2" if n % 2 else "2|3"}
    for n in range(1, 41)
]
CODES = AttributeCodes.learn(ITEMS)


def test_numbers_get_knots_ids_and_lists_get_choices_and_a_unique_column_gets_nothing():
    found = {x.attribute.name: (len(x.choices), len(x.knots)) for x in CODES.columns}
    assert found == {"brand_id": (3, 0), "price": (0, 8), "tags": (3, 0)}


def test_near_prices_share_embeddings_and_an_unknown_value_has_none():
    asked = [{"price": price} for price in ("19.99", "20", "400")] + [
        {"brand_id": "9", "price": "?"}
    ]
    cheap, as_cheap, dear, unknown = CODES.matrix(asked).toarray()
    assert np.abs(cheap - as_cheap).max() < 0.01 and cheap @ dear == 0 and not unknown.any()


def test_bags_hold_the_matrix():
    numbers, weights = np.split(CODES.bags(ITEMS), 2, 1)
    rebuilt = (np.eye(CODES.size)[numbers.astype(int)] * weights[..., None]).sum(1)
    np.testing.assert_allclose(rebuilt, CODES.matrix(ITEMS).toarray(), atol=1e-6)


def test_an_item_with_no_events_gets_the_row_of_its_price_though_no_item_had_that_price():
    pieces, numbers = Pieces.learn(list(map(item_text, ITEMS))), CODES.only_numbers()
    rows = np.linspace(-1, 1, len(ITEMS))[:, None]
    model = TextModel(
        pieces, PieceRegression(described_bags(pieces, numbers, ITEMS)).fit(rows), numbers
    )
    cheap, middling, dear = model.rows([{"price": x} for x in ("37.5", "207.5", "377.5")])[:, 0]
    assert cheap + 0.3 < middling < dear - 0.3
