import dataclasses
import platform
import subprocess

import jax
import pytest
from traced_step import traced_step

from recpilot_jax.kernels import checks
from recpilot_jax.kernels.backends import native
from recpilot_jax.kernels.backends.gpu import MosaicGpu
from recpilot_jax.kernels.backends.interface import KERNELS
from recpilot_jax.kernels.backends.tpu import PallasTpu
from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.mesh import make_mesh
from recpilot_jax.sizing.programs import Plan
from tests.fixtures import tiny_policy
from tests.kernels.backends import needs_compiler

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
        jitted = jax.jit(checks.outputs, static_argnums=(0, 1))
        traced = jitted.trace(kernel, backend, checks.make_problem(sizes))
        assert call in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.pallas
@pytest.mark.parametrize(
    ("network", "backend", "platform", "calls"),
    [
        ("default", "pallas_tpu", "tpu", ["tpu_custom_call"]),
        ("default", "mosaic_gpu", "cuda", ["mosaic_gpu"]),
        ("paper", "pallas_tpu", "tpu", ["tpu_custom_call"]),
        ("paper", "mosaic_gpu", "cuda", ["mosaic_gpu"]),
        ("default", "xla", "tpu", []),
        ("paper", "xla", "cuda", []),
    ],
)
def test_the_whole_step_lowers_for_each_platform(network, backend, platform, calls):
    with jax.default_matmul_precision("default"):
        traced = traced_step(network, backend, make_mesh(item_shards=2))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert [call for call in ("tpu_custom_call", "mosaic_gpu") if call in text] == calls


@pytest.mark.pallas
def test_the_causal_networks_supervised_step_lowers_in_bfloat16():
    spec = tiny_policy(900, dtype="bfloat16", dropout=0.1)[0]
    spec = dataclasses.replace(spec, item_shards=2, features=1)
    traced = Plan(spec, make_mesh(item_shards=2)).step(SupervisedConfig(9)).traced
    assert "bf16" in traced.lower(lowering_platforms=("tpu",)).as_text()


@needs_compiler
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the compiler is for another processor")
@pytest.mark.parametrize("processor", ["x86-64", "haswell", "skylake-avx512", "cooperlake"])
def test_the_native_kernels_compile_for_processors_with_other_instructions(processor):
    flags = "-std=c++17", "-fsyntax-only", "-w", f"-march={processor}", "-I", jax.ffi.include_dir()
    subprocess.run(["c++", *flags, native.SOURCE], check=True)
