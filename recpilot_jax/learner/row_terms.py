"""The terms that the causal network's supervised stage adds to an item's own row.

Only the rows that a step looks up get them, so their cost does not grow with the catalogue.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from recpilot_jax.learner.mesh import ATTRIBUTES, BY_ITEM, TABLE, layout, on_each_device
from recpilot_jax.policy.item_rows import DIRECTION
from recpilot_jax.policy.network import Params, PolicySpec, RowTerms

AttributeBags = Float[Array, "V 2K"]
"""For each token, the numbers of K attribute embeddings and then their K weights."""


class ItemTerms(NamedTuple):
    """The arrays with a row for each token, sharded as the table is. Either may be absent."""

    offset: Float[Array, "V E"] | None
    """The out-of-fold offset of the batch's fold."""
    bags: AttributeBags | None
    shrinkage: Float[Array, ""] | None = None
    """The share of the counted directions that is left, which the step itself fills in."""


def row_terms(spec: PolicySpec, params: Params, terms: ItemTerms) -> RowTerms:
    def of(tokens: Int[Array, "B *rest"]) -> Float[Array, "B *rest E"]:
        total = jnp.zeros((*tokens.shape, spec.config.width))
        if terms.offset is not None:
            total += spec.shards.take(terms.offset, tokens, jnp.float32)
        if terms.shrinkage is not None:
            total = total.at[..., DIRECTION].multiply(terms.shrinkage)
        if terms.bags is not None:
            total += _attribute_rows(params, spec.shards.take(terms.bags, tokens, jnp.float32))
        return total

    return of


def with_attributes_merged(params: Params, bags: AttributeBags) -> Params:
    """Moves the attributes' embeddings into their items' rows, which is how all else reads them."""
    added = lax.map(lambda bag: _attribute_rows(params, bag), bags, batch_size=4096)
    return params | {
        TABLE: {"embedding": params[TABLE]["embedding"] + added},
        ATTRIBUTES: {"embedding": jnp.zeros_like(params[ATTRIBUTES]["embedding"])},
    }


@functools.partial(jax.jit, static_argnums=2)
def merged_on_mesh(params: Params, bags: AttributeBags, mesh: Mesh) -> Params:
    weights = layout(params)
    return on_each_device(with_attributes_merged, mesh, (weights, BY_ITEM), weights)(params, bags)


def _attribute_rows(params: Params, bags: Float[Array, "*shape 2K"]) -> Float[Array, "*shape E"]:
    numbers, weights = jnp.split(bags, 2, -1)
    table = params[ATTRIBUTES]["embedding"]
    directions = jnp.zeros_like(table).at[:, DIRECTION].set(table[:, DIRECTION])
    return (directions[numbers.astype(jnp.int32)] * weights[..., None]).sum(-2)
