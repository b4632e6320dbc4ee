"""Every back end, for the tests that all must pass. The Pallas ones are interpreted."""

import shutil
from pathlib import Path

import pytest
from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
from jax.experimental.pallas import tpu as pltpu

from recpilot_jax.kernels.backends.gpu import MosaicGpu
from recpilot_jax.kernels.backends.native import Native
from recpilot_jax.kernels.backends.tpu import PallasTpu
from tests.fixtures import SMALL_TILES

CPU_INFO = Path("/proc/cpuinfo")
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
needs_bfloat16 = pytest.mark.skipif(
    not (shutil.which("c++") and CPU_INFO.exists() and "avx512_bf16" in CPU_INFO.read_text()),
    reason="the processor has no bfloat16",
)
# With no room in VMEM, more than one block of rows takes turns.
TPU = PallasTpu(pltpu.InterpretParams(detect_races=True, uninitialized_memory="nan"), 0)
GPU = MosaicGpu(4, InterpretGPUParams(detect_races=True, uninitialized_memory="nan"))
BACKENDS = [
    pytest.param(SMALL_TILES, id="xla"),
    pytest.param(Native(), id="native", marks=needs_compiler),
    pytest.param(TPU, id="pallas_tpu", marks=pytest.mark.pallas),
    pytest.param(GPU, id="mosaic_gpu", marks=pytest.mark.pallas),
]


def having(kernel):
    return pytest.mark.parametrize(
        "backend", [x for x in BACKENDS if kernel in x.values[0].kernels]
    )
