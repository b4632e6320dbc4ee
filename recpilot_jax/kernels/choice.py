"""Which form each kernel takes."""

import dataclasses

import jax

from recpilot_jax.kernels.forms.form import KERNELS, Form
from recpilot_jax.kernels.forms.xla import Xla

FUSED_FORMS = {"cpu": "native", "gpu": "mosaic_gpu", "tpu": "pallas_tpu"}
"""By JAX's name for the platform."""


@dataclasses.dataclass(frozen=True)
class Kernels:
    log_probs: Form
    draw: Form
    max_sim: Form
    top_k: Xla

    @staticmethod
    def of(form: Form) -> "Kernels":
        """That form for the kernels that it has, and XLA's for the rest."""
        tiled = form if isinstance(form, Xla) else Xla.for_backend()
        forms = {kernel: form if kernel in form.kernels else tiled for kernel in KERNELS}
        return Kernels(**forms, top_k=tiled)

    @staticmethod
    def named(names: dict[str, str]) -> "Kernels":
        forms = {kernel: form_named(names[kernel]) for kernel in KERNELS}
        return Kernels(**forms, top_k=Xla.for_backend())

    def names(self) -> dict[str, str]:
        return {kernel: getattr(self, kernel).name for kernel in KERNELS}


def form_named(name: str) -> Form:
    """Pallas changes quickly, so a form is imported only on the platform that can use it."""
    if name == "native":
        from recpilot_jax.kernels.forms.native import Native

        return Native()
    if name == "mosaic_gpu":
        from recpilot_jax.kernels.forms.gpu import MosaicGpu

        return MosaicGpu()
    if name == "pallas_tpu":
        from recpilot_jax.kernels.forms.tpu import PallasTpu

        return PallasTpu()
    return Xla.for_backend()


def forms_to_try(setting: str) -> list[Form]:
    """In order of preference."""
    if setting != "auto":
        return [form_named(setting)]
    fused = FUSED_FORMS.get(jax.default_backend())
    return [form_named(name) for name in (fused, "xla") if name]
