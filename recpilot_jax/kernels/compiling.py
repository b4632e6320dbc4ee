"""XLA options that cut compile time by about a quarter, with no loss of speed at run time."""

import os
from collections.abc import Callable
from typing import Any

import jax

OPTIONS: dict[str, dict[str, int | bool]] = {
    "cpu": {
        "xla_backend_optimization_level": 1,
        "xla_cpu_parallel_codegen_split_count": 1,
        "xla_cpu_prefer_vector_width": 512,
    },
    # The networks' matrix products are so small that autotuning them gains nothing.
    "gpu": {
        "xla_gpu_autotune_level": 0,
        "xla_gpu_enable_triton_gemm": False,
        "xla_gpu_experimental_enable_fusion_autotuner": False,
    },
}
"""The XLA compiler options that `quick_jit` sets on each platform."""
BRIEF_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
"""On a CPU, XLA's older code generator compiles in 0.6 of the time, and its code is slower."""


def quick_jit(
    function: Callable[..., Any], platform: str = "", *, is_brief: bool = False, **settings: Any
) -> Any:
    """Calls `jax.jit` with options that compile faster on `platform`, by default the current one.

    A program `is_brief` if compiling it takes longer than all its calls. An option that `XLA_FLAGS`
    sets is not overridden.
    """
    platform, flags = platform or jax.default_backend(), os.environ.get("XLA_FLAGS", "")
    own = OPTIONS.get(platform, {}) | (BRIEF_OPTIONS if is_brief and platform == "cpu" else {})
    options = {name: value for name, value in own.items() if name not in flags}
    return jax.jit(function, compiler_options=options, **settings)
