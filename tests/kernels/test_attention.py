import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

from recpilot_jax.kernels import attention, autotune
from recpilot_jax.kernels.checks import attention_faults


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_values_and_gradients_equal_the_formula(dtype):
    assert attention_faults("xla", 2, 16, jnp.dtype(dtype)) == []


def test_the_call_that_a_gpu_gives_to_cudnn_equals_the_formula_in_jaxs_own_code(monkeypatch):
    in_xla = functools.partial(attention.BACKENDS["cudnn"], implementation="xla")
    monkeypatch.setitem(attention.BACKENDS, "cudnn", in_xla)
    assert attention_faults("cudnn", 2, 16, jnp.dtype(jnp.bfloat16)) == []


@pytest.mark.pallas
def test_the_tpu_kernel_equals_the_formula():
    with pltpu.force_tpu_interpret_mode():
        assert attention_faults("pallas_tpu", 1, 16, jnp.dtype(jnp.bfloat16)) == []


def test_no_user_of_the_longest_row_sees_another_even_if_the_scores_favour_that():
    users = np.arange(4096)[None]
    keys = np.where(users % 2, -1, 1)[..., None, None] * np.ones(8)
    inputs = (x.astype(jnp.bfloat16) for x in (-2 * keys, keys, keys.repeat(2, -1)))
    mixed = jax.jit(attention.attention, static_argnums=4)(*inputs, users, "xla")
    np.testing.assert_array_equal(np.float32(mixed), keys.repeat(2, -1))


def test_a_fused_attention_that_cannot_run_gives_way_to_xla(monkeypatch):
    monkeypatch.setitem(attention.FUSED, "cpu", "cudnn")
    chosen, verdicts = autotune.choose_attention(2, 16, jnp.dtype(jnp.bfloat16))
    assert chosen == "xla" and "cuDNN" in verdicts["cudnn"].fault
