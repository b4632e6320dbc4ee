"""The choice of a back end for each kernel."""

import dataclasses

import jax

from recpilot_jax.kernels.backends.interface import KERNELS, Backend
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.top_k import Ranks

FUSED_BACKENDS = {"cpu": "native", "gpu": "mosaic_gpu", "tpu": "pallas_tpu"}
"""The name of each platform's specialised back end, keyed by JAX's name for the platform."""


@dataclasses.dataclass(frozen=True)
class Kernels:
    """The back end that runs each kernel. `top_k` is implemented only by the XLA back end."""

    log_probs: Backend
    draw: Backend
    max_sim: Backend
    top_k: Xla
    attention: str
    """The name of full attention's back end, for the sizes that have it."""

    @staticmethod
    def of(backend: Backend) -> "Kernels":
        """Picks `backend` for the kernels that it implements, and XLA for the rest."""
        tiled = backend if isinstance(backend, Xla) else Xla.for_backend()
        backends = {kernel: backend if kernel in backend.kernels else tiled for kernel in KERNELS}
        return Kernels(**backends, top_k=tiled, attention="xla")

    @staticmethod
    def named(names: dict[str, str]) -> "Kernels":
        """Builds a `Kernels` from a map of each kernel's name to its back end's name."""
        backends = {kernel: backend_named(names[kernel]) for kernel in KERNELS}
        return Kernels(**backends, top_k=Xla.for_backend(), attention=names.get("attention", "xla"))

    @property
    def lists(self) -> Ranks:
        """The back end that ranks top items: that of `log_probs` if it can, and otherwise XLA."""
        return self.log_probs if isinstance(self.log_probs, Ranks) else self.top_k

    def names(self) -> dict[str, str]:
        return {kernel: getattr(self, kernel).name for kernel in KERNELS}


def backend_named(name: str) -> Backend:
    """Returns a back end by name. It is imported late, since a newer Pallas may break it."""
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
    """Returns the back ends that a `RunConfig.kernels` setting allows, in order of preference."""
    if setting != "auto":
        return [backend_named(setting)]
    fused = FUSED_BACKENDS.get(jax.default_backend())
    return [backend_named(name) for name in (fused, "xla") if name]
