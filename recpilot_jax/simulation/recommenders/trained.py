"""Trains MF, MultVAE and LightGCN, each of which ends as a vector for every user and item.

A trainer takes `met`, the binary user-by-item interaction matrix, and yields models from which
`best_of` picks one.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from implicit.cpu.als import AlternatingLeastSquares
from jaxtyping import Array, Float, Int
from scipy import sparse
from threadpoolctl import threadpool_limits

from recpilot_jax.simulation.recommenders.base import SCORES_AT_ONCE, Scoring
from recpilot_jax.simulation.world import Numbers

WIDTH, DEPTH, MOST_VALIDATION_USERS = 64, 20, 2000
VAE_BATCH, VAE_HIDDEN, GCN_BATCH, GCN_LAYERS = 128, 128, 16_384, 3
MOST_TRIES, PATIENCE = 20, 3


@dataclasses.dataclass(frozen=True)
class Factors(Scoring):
    """Scores an item by the dot product of its vector and the user's."""

    users: Float[np.ndarray, "users width"]
    items: Float[np.ndarray, "items width"]

    def scores(self, users: Numbers) -> Float[np.ndarray, "users items"]:
        return self.users[users] @ self.items.T


def best_of(tries: Iterator[Factors], met: sparse.csr_array, held: sparse.csr_array) -> Factors:
    """Returns the model among `tries` with the best Recall@20 on `held`, with early stopping.

    `met` and `held` are the user-by-item matrices of training and validation interactions.
    """
    best, most, since = next(tries), -1.0, 0
    for factors in itertools.islice(itertools.chain([best], tries), MOST_TRIES):
        since += 1
        if (recall := _recall(factors, met, held)) > most:
            best, most, since = factors, recall, 0
        if since == PATIENCE:
            break
    return best


def _recall(factors: Factors, met: sparse.csr_array, held: sparse.csr_array) -> float:
    """Returns the sum of Recall@20 over the validation users."""
    users, total = np.flatnonzero(held.sum(1))[:MOST_VALIDATION_USERS], 0.0
    for some in np.array_split(users, 1 + len(users) * met.shape[1] // SCORES_AT_ONCE):
        scores, wanted = factors.scores(some), held[some].toarray()
        scores[met[some].nonzero()] = -np.inf
        best = np.argpartition(-scores, min(DEPTH, met.shape[1]) - 1)[:, :DEPTH]
        total += (np.take_along_axis(wanted, best, 1).sum(1) / wanted.sum(1)).sum()
    return total


def mf(met: sparse.csr_array, seed: int) -> Iterator[Factors]:
    """Factorises the user-by-item matrix `met` by ALS, and yields a model for each L2 penalty."""
    for penalty in (120, 60, 30, 10):
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(32, penalty, alpha=8, iterations=10, random_state=seed)
            model.fit(sparse.csr_matrix(met), show_progress=False)
        yield Factors(model.user_factors, model.item_factors)


def multvae(met: sparse.csr_array, seed: int) -> Iterator[Factors]:
    """Trains MultVAE on the user-item matrix `met`, yielding it every max(30 steps, 5 epochs)."""
    (users, items), chance = met.shape, np.random.default_rng(seed)
    sizes = (items, VAE_HIDDEN), (VAE_HIDDEN, 2 * WIDTH), (WIDTH, VAE_HIDDEN), (VAE_HIDDEN, items)
    layers = [
        (chance.normal(0, (2 / sum(size)) ** 0.5, size).astype("f4"), np.zeros(size[1], "f4"))
        for size in sizes
    ]
    state = _VAE_ADAM.init(layers)
    for step in itertools.count(1):
        batch = met[chance.integers(users, size=VAE_BATCH)].toarray()
        kept = batch * (chance.random(batch.shape, np.float32) < 0.5)
        noise = chance.standard_normal((VAE_BATCH, WIDTH), np.float32)
        layers, state = _vae_step(layers, state, batch, kept, noise)
        if step % max(30, 5 * users // VAE_BATCH) == 0:
            parts = (
                met[first : first + VAE_BATCH].toarray() for first in range(0, users, VAE_BATCH)
            )
            hidden = np.concatenate([_vae_hidden(layers, part, part / 2, 0)[0] for part in parts])
            yield Factors(np.c_[hidden, np.ones(users, "f4")], np.vstack(layers[-1]).T)


_VAE_ADAM, _GCN_ADAM = optax.adam(3e-3), optax.adam(3e-2)


def _vae_hidden(
    layers: Any, met: Float[Any, "B items"], kept: Float[Any, "B items"], noise: Any
) -> tuple[Float[Array, "B hidden"], Float[Array, "B"]]:
    """Returns MultVAE's last hidden layer and KL. `kept` is the input `met` after 0.5 dropout."""
    (w0, b0), (w1, b1), (w2, b2), _ = layers
    inputs = 2 * kept / jnp.sqrt(met.sum(1, keepdims=True).clip(1))
    mean, log_variance = jnp.split(jnp.tanh(inputs @ w0 + b0) @ w1 + b1, 2, 1)
    kl = (jnp.exp(log_variance) + mean**2 - 1 - log_variance).sum(1) / 2
    return jnp.tanh((mean + noise * jnp.exp(log_variance / 2)) @ w2 + b2), kl


@jax.jit
def _vae_step(layers: Any, state: Any, met: Array, kept: Array, noise: Array) -> tuple[Any, Any]:
    def loss(layers: Any) -> Array:
        hidden, kl = _vae_hidden(layers, met, kept, noise)
        log_probs = jax.nn.log_softmax(hidden @ layers[-1][0] + layers[-1][1])
        return (0.2 * kl - (log_probs * met).sum(1)).mean()

    updates, state = _VAE_ADAM.update(jax.grad(loss)(layers), state)
    return optax.apply_updates(layers, updates), state


def lightgcn(met: sparse.csr_array, seed: int) -> Iterator[Factors]:
    """Trains LightGCN by BPR on the user-item matrix `met`, yielding models as it goes.

    It yields every 20 steps or 5 epochs, whichever is longer.
    """
    (users, items), chance, (user, item) = met.shape, np.random.default_rng(seed), met.nonzero()
    graph = sparse.block_array([[None, met], [met.T, None]], format="csr")
    scale = sparse.diags_array(graph.sum(0).clip(1) ** -0.5)
    graph = (scale @ graph @ scale).astype(np.float32).tocsr()

    def spread(vectors: Any) -> Float[np.ndarray, "nodes width"]:
        """Applies LightGCN's propagation, which is linear and symmetric, and so its own VJP."""
        layers = itertools.accumulate(
            range(GCN_LAYERS), lambda v, _: graph @ v, initial=np.asarray(vectors)
        )
        return functools.reduce(np.add, layers) / (GCN_LAYERS + 1)

    vectors = chance.normal(0, 0.1, (users + items, WIDTH)).astype("f4")
    state = _GCN_ADAM.init(vectors)
    for step in itertools.count(1):
        edges, others = chance.integers([[len(user)], [items]], size=(2, GCN_BATCH))
        triples = np.stack([user[edges], users + item[edges], users + others])
        gradient = spread(_bpr_gradient(spread(vectors), triples))
        vectors, state = _gcn_update(vectors, state, gradient, triples)
        if step % max(20, 5 * len(user) // GCN_BATCH) == 0:
            yield Factors(*np.split(spread(vectors), [users]))


@jax.jit
@jax.grad
def _bpr_gradient(vectors: Float[Array, "nodes width"], triples: Int[Array, "3 B"]) -> Array:
    user, own, other = vectors[triples]
    return jax.nn.softplus((user * (other - own)).sum(1)).mean()


@jax.jit
def _gcn_update(vectors: Any, state: Any, gradient: Any, triples: Any) -> tuple[Any, Any]:
    uses = jnp.bincount(triples.ravel(), length=len(vectors))[:, None] / triples.shape[1]
    updates, state = _GCN_ADAM.update(gradient + 1e-3 * uses * vectors, state)
    return optax.apply_updates(vectors, updates), state


TRAINERS = {"mf": mf, "multvae": multvae, "lightgcn": lightgcn}
