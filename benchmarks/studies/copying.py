"""How well a dot product with random embeddings can copy from a history, at each width.

The model is given what T5 has to learn: its logit is `a * log popularity + b * (the mean of the
history's embeddings) . (the item's embedding)`, and only a and b are fitted, by likelihood. The
product is the item's share of the history, plus noise that falls with the root of the width.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import optimize

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import spread
from recpilot_jax.evaluation.protocol import HeldOut
from studies.tables import figure

WIDTHS, USERS, DECAY = (64, 256, 1024, None), 1000, 0.95
"""A width of None is a pointer, which has no noise. An event's weight falls by DECAY a step."""
Products = Float[np.ndarray, "users items"]


def row(dataset: Dataset, test: HeldOut) -> list[str]:
    """Returns the test's NDCG@10 at each width, with the two weights fitted on validation."""
    users, timeline, items = (
        HeldOut(dataset, Role.VALIDATION, USERS),
        dataset.timeline,
        dataset.tokens.num_items,
    )
    _, learnt = timeline.known_steps(*dataset.span(dataset.sessions(Role.TRAIN)))
    bought = timeline.item[learnt[timeline.action[learnt] == dataset.purchase]]
    popularity = np.log1p(np.bincount(bought, minlength=items), dtype=np.float32)
    pairs = users.rows[users.items < items], users.items[users.items < items]

    @jax.jit
    @jax.value_and_grad
    def loss(weights: Float[Array, "2"], products: Products) -> Array:
        return -jax.nn.log_softmax(weights[0] * popularity + weights[1] * products)[pairs].mean()

    def ndcg(width: int | None) -> float:
        fitted = optimize.minimize(loss, np.ones(2), (_products(users, width),), jac=True, tol=1e-3)
        logits = jnp.asarray(_products(test, width)) * fitted.x[1] + popularity * fitted.x[0]
        return test.score(np.asarray(jax.lax.top_k(logits, 10)[1]))["ndcg@10"].mean()

    return [figure(ndcg(width)) for width in WIDTHS]


def _products(users: HeldOut, width: int | None) -> Products:
    """Returns the product of each history's normalised mean embedding with each item's."""
    data = users.dataset
    items, (start, end) = data.tokens.num_items, data.history_span(users.sessions)
    user, step = spread(start, end)
    shares, known = np.zeros((len(start), items), np.float32), data.timeline.item[step] < items
    weights = DECAY ** (end[user] - step)
    np.add.at(shares, (user[known], data.timeline.item[step[known]]), weights[known])
    shares /= np.maximum(np.linalg.norm(shares, axis=1, keepdims=True), 1e-9)
    if width is None:
        return shares
    table = np.random.default_rng(0).standard_normal((items, width), np.float32)
    return shares @ table @ table.T / width
