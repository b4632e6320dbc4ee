"""Device topologies such as `v5e:8x8`, which can be compiled for without having the devices."""

import dataclasses
import importlib.util
import math
import os
import re
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import FUSED_BACKENDS, Kernels, backend_named
from recpilot_jax.learner.mesh import make_mesh
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.sizing.programs import Plan

GIB = 2**30
CHIPS = {
    "v4": ("tpu", 32 * GIB),
    "v5e": ("tpu", 16 * GIB),
    "v5p": ("tpu", 95 * GIB),
    "v6e": ("tpu", 32 * GIB),
    "h100": ("gpu", 60 * GIB),  # JAX takes three quarters of an H100's 80 GiB.
    "cpu": ("cpu", None),
}
"""Each chip's JAX platform, and the bytes of its memory that training can use."""
MOST_CHIPS = 1024
_H100 = """
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9  feature_extension: ACCELERATED_FEATURES }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  device_memory_size: 85000000000  memory_bandwidth: 3350000000000
}"""


class Target(NamedTuple):
    platform: str
    devices: list[Any]
    memory: int | None
    """The memory of each device, in bytes."""

    def plan(self, spec: PolicySpec, kernels: str = "auto") -> Plan:
        """Shards a model over these devices, with the dtype and kernels that training would pick.

        It assumes that the kernels would pass their start-up checks there.
        """
        policy, tiled = spec.config, Xla.for_backend(self.platform)
        if policy.dtype == "auto" and self.platform != "cpu":
            policy = dataclasses.replace(policy, dtype="bfloat16")
        own = FUSED_BACKENDS[self.platform]
        require(
            kernels in ("auto", "xla", own), f"RunConfig.kernels = '{kernels}' cannot run there."
        )
        suits = own == "pallas_tpu" or (own == "mosaic_gpu" and policy.dtype == "bfloat16")
        backend = backend_named(own) if kernels == own or (kernels == "auto" and suits) else tiled
        backends = dataclasses.replace(Kernels.of(backend), top_k=tiled)
        spec = dataclasses.replace(spec, config=policy, kernels=backends)
        return Plan(spec, make_mesh(self.devices, spec.item_shards))


def target_named(name: str) -> Target:
    """Returns compile-only devices, and the memory of each, for a topology such as `v5e:8x8`.

    It must be called before JAX first uses a device, and keeps JAX on the CPU from then on.
    """
    parts = re.fullmatch(r"(\w+):([1-9]\d*(?:x[1-9]\d*){0,2})", name.lower())
    if parts is None or parts[1] not in CHIPS:
        raise RecPilotError(
            f"Cannot read the topology {name!r}. Give one of {', '.join(CHIPS)} and a shape, "
            "as in v5e:8x8, or h100:4x8 for four hosts of eight."
        )
    (platform, memory), shape = CHIPS[parts[1]], [int(n) for n in parts[2].split("x")]
    require(math.prod(shape) <= MOST_CHIPS, f"{name} has more than {MOST_CHIPS} chips.")
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"  # Else libtpu asks a cloud's metadata server.
    jax.config.update("jax_platforms", "cpu")
    if platform == "cpu":
        jax.config.update("jax_num_cpu_devices", math.prod(shape))
        return Target(platform, jax.devices(), memory)

    package, extra = ("libtpu", "tpu") if platform == "tpu" else ("jax_cuda13_plugin", "cuda")
    require(
        importlib.util.find_spec(package) is not None,
        f"Compiling for {name} takes the compiler in the package {package}, which the extra "
        f"`{extra}` installs. It needs no such device.",
    )
    jax.devices()  # This finds the plugins.
    try:
        if platform == "tpu":
            found = topologies.get_topology_desc(name.lower(), "tpu")
        else:
            hosts = f"1x{math.prod(shape[:-1])}x{shape[-1]}"
            found = topologies.get_topology_desc(name, "cuda", target_config=_H100, topology=hosts)
    except jax.errors.JaxRuntimeError as error:
        raise RecPilotError(f"The compiler refuses the topology {name}: {error}") from error
    return Target(platform, found.devices, memory)
