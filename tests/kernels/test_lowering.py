import dataclasses

import jax
import pytest
from traced_step import POLICIES, traced_step

from recpilot_jax.kernels import checks
from recpilot_jax.kernels.backends.gpu import MosaicGpu
from recpilot_jax.kernels.backends.interface import KERNELS
from recpilot_jax.kernels.backends.tpu import PallasTpu
from recpilot_jax.learner.config import GrpoConfig, SupervisedConfig
from recpilot_jax.learner.mesh import make_mesh
from recpilot_jax.sizing.programs import Plan
from tests.fixtures import tiny_policy

PAPER = checks.Sizes(556_241, 64, 32, 8, 16, "bfloat16")
AWKWARD = checks.Sizes(301, 24, 37, 3, 5, "bfloat16")


@pytest.mark.pallas
@pytest.mark.parametrize("sizes", [PAPER, AWKWARD], ids=["paper", "awkward"])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("backend", "platform", "call"),
    [(PallasTpu(), "tpu", "tpu_custom_call"), (MosaicGpu(), "cuda", "mosaic_gpu")],
    ids=["tpu", "cuda"],
)
def test_each_kernel_lowers_for_its_platform(backend, platform, call, kernel, sizes):
    with jax.default_matmul_precision("default"):
        traced = checks.answer.trace(kernel, backend, checks.make_problem(sizes))
        assert call in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.pallas
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("backend", "platform", "calls"),
    [
        ("pallas_tpu", "tpu", ["tpu_custom_call"]),
        ("mosaic_gpu", "cuda", ["mosaic_gpu"]),
        ("xla", "tpu", []),
        ("xla", "cuda", []),
    ],
)
def test_the_whole_step_lowers_for_each_platform(backend, platform, calls, policy):
    with jax.default_matmul_precision("default"):
        traced = traced_step(POLICIES[policy], backend, make_mesh(item_shards=2))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert [call for call in ("tpu_custom_call", "mosaic_gpu") if call in text] == calls


@pytest.mark.pallas
@pytest.mark.parametrize(
    ("stage", "platform"), [(SupervisedConfig(9), "tpu"), (GrpoConfig(9), "cuda")]
)
def test_the_causal_networks_steps_lower_in_bfloat16(stage, platform):
    spec = tiny_policy(900, causal=True, dtype="bfloat16", dropout=0.1)[0]
    spec = dataclasses.replace(spec, item_shards=2, features=1)
    traced = Plan(spec, make_mesh(item_shards=2)).step(stage).traced
    assert "bf16" in traced.lower(lowering_platforms=(platform,)).as_text()
