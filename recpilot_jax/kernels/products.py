"""A matrix product whose gradient is fast on a CPU."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Left = Float[Array, "*batch M K"]
Right = Float[Array, "*batch K N"]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def product(left: Left, right: Right, dtype: Any = None) -> Float[Array, "*batch M N"]:
    """Multiplies matrices with the same batch axes. `dtype` is the result's, if not theirs."""
    return jnp.matmul(left, right, preferred_element_type=dtype)


def _forward(left: Left, right: Right, dtype: Any) -> tuple[Array, tuple[Left, Right]]:
    return jnp.matmul(left, right, preferred_element_type=dtype), (left, right)


def _backward(dtype: Any, factors: tuple[Left, Right], gradient: Array) -> tuple[Left, Right]:
    left, right = factors
    gradient = gradient.astype(jnp.result_type(left, right))
    # On a CPU, XLA sums over rows up to three times as fast if the result is wide and not tall.
    keep = lax.optimization_barrier if jax.default_backend() == "cpu" else lambda x: x
    is_wide = right.shape[-2] <= right.shape[-1]
    of_right = keep(left.mT @ gradient) if is_wide else keep(gradient.mT @ left).mT
    return (gradient @ right.mT).astype(left.dtype), of_right.astype(right.dtype)


product.defvjp(_forward, _backward)
