"""Which form each kernel takes."""

import dataclasses

import jax

from recpilot_jax.kernels.backends.interface import KERNELS, Backend
from recpilot_jax.kernels.backends.xla import Xla

FUSED_BACKENDS = {"cpu": "native", "gpu": "mosaic_gpu", "tpu": "pallas_tpu"}
"""By JAX's name for the platform."""


@dataclasses.dataclass(frozen=True)
class Kernels:
    log_probs: Backend
    draw: Backend
    max_sim: Backend
    top_k: Xla

    @staticmethod
    def of(backend: Backend) -> "Kernels":
        """That form for the kernels that it has, and XLA's for the rest."""
        tiled = backend if isinstance(backend, Xla) else Xla.for_backend()
        backends = {kernel: backend if kernel in backend.kernels else tiled for kernel in KERNELS}
        return Kernels(**backends, top_k=tiled)

    @staticmethod
    def named(names: dict[str, str]) -> "Kernels":
        backends = {kernel: backend_named(names[kernel]) for kernel in KERNELS}
        return Kernels(**backends, top_k=Xla.for_backend())

    def names(self) -> dict[str, str]:
        return {kernel: getattr(self, kernel).name for kernel in KERNELS}


def backend_named(name: str) -> Backend:
    """Pallas changes quickly, so a form is imported only on the platform that can use it."""
    if name == "native":
        from recpilot_jax.kernels.backends.native import Native

        return Native()
    if name == "mosaic_gpu":
        from recpilot_jax.kernels.backends.gpu import MosaicGpu

        return MosaicGpu()
    if name == "pallas_tpu":
        from recpilot_jax.kernels.backends.tpu import PallasTpu

        return PallasTpu()
    return Xla.for_backend()


def backends_to_try(setting: str) -> list[Backend]:
    """In order of preference."""
    if setting != "auto":
        return [backend_named(setting)]
    fused = FUSED_BACKENDS.get(jax.default_backend())
    return [backend_named(name) for name in (fused, "xla") if name]
