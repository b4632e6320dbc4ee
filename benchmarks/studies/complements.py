"""How well `bought_with` completes held-out baskets, beside plain counts of joint purchases."""

import numpy as np
from scipy import sparse

from recpilot_jax.catalogue.baskets import LARGEST_BASKET, bought_together, complement_scores
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.protocol import HeldOut
from studies.tables import difference, figure, table

K, BEST_SELLERS = 5, 50


def run(dataset: Dataset) -> str:
    """Asks about one random item of each test basket, and looks for its other items.

    Only other items that are not best sellers count as a hit.
    """
    timeline, shape = dataset.timeline, (len(dataset.role), len(dataset.item_ids))
    is_sale = (timeline.action == dataset.purchase) & (dataset.role[timeline.session] == Role.TRAIN)
    places = timeline.session[is_sale], timeline.item[is_sale]
    baskets = sparse.csr_array((np.ones(is_sale.sum(), np.float32), places), shape)
    sales, test, random = baskets.sum(0), HeldOut(dataset, Role.TEST), np.random.default_rng(0)
    best = np.argsort(-sales)[:BEST_SELLERS]
    shuffled = (random.permutation(test.bought(row)) for row in range(len(test.sessions)))
    asked = [(x[0], others) for x in shuffled if len(others := np.setdiff1d(x[1:], best))]
    items = np.array([item for item, _ in asked])
    baskets = baskets[np.flatnonzero(baskets.sum(1) <= LARGEST_BASKET)]
    _, evidence, exposure = bought_together(dataset)
    ours = evidence[items].tocoo()
    ours.data = complement_scores(ours.data, items[ours.row], ours.col, exposure)

    def measured(scores: sparse.csr_array, denied: np.ndarray) -> tuple[np.ndarray, float]:
        lists = []
        for item, row in zip(items, map(slice, scores.indptr, scores.indptr[1:]), strict=True):
            ranked = scores.indices[row][
                np.lexsort((-sales[scores.indices[row]], -scores.data[row]))
            ]
            lists.append(ranked[~np.isin(ranked, [item, *denied])][:K])
        hits = [np.isin(own, others).any() for own, (_, others) in zip(lists, asked, strict=True)]
        return np.array(hits, float), np.isin(np.concatenate(lists), best).mean()

    rows = []
    for label, denied in (("All items", best[:0]), ("Best sellers denied", best)):
        plain, of_plain = measured((baskets[:, items].T @ baskets).tocsr(), denied)
        hits, share = measured(ours.tocsr(), denied)
        shares = [f"{x:.0%}" for x in (of_plain, share)]
        rows.append(
            [label, figure(plain.mean()), figure(hits.mean()), difference(hits, plain), *shares]
        )
    header = ["Lists", "Counts' hits", "Our hits", "Gain", "Counts' best sellers", "Ours"]
    return f"{len(asked):,} baskets.\n\n{table(header, rows)}"
