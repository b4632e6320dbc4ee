import jax
import pytest

from recpilot_jax.kernels import checks
from recpilot_jax.kernels.forms.form import KERNELS
from recpilot_jax.kernels.forms.gpu import MosaicGpu
from recpilot_jax.kernels.forms.tpu import PallasTpu

PAPER = checks.Sizes(556_241, 64, 32, 8, 16, "bfloat16")
AWKWARD = checks.Sizes(301, 24, 37, 3, 5, "bfloat16")


@pytest.mark.pallas
@pytest.mark.parametrize("sizes", [PAPER, AWKWARD], ids=["paper", "awkward"])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("form", "platform", "call"),
    [(PallasTpu(), "tpu", "tpu_custom_call"), (MosaicGpu(), "cuda", "mosaic_gpu")],
    ids=["tpu", "cuda"],
)
def test_each_kernel_lowers_for_its_platform(form, platform, call, kernel, sizes):
    with jax.default_matmul_precision("default"):
        traced = checks.answer.trace(kernel, form, checks.make_problem(sizes))
        assert call in traced.lower(lowering_platforms=(platform,)).as_text()
