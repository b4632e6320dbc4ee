"""Chooses the back ends of a run's kernels by timing them at its first start, and stores that."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp

from recpilot_jax.errors import RecPilotError
from recpilot_jax.kernels.autotune import Verdicts, choose, choose_attention, trial_sizes
from recpilot_jax.kernels.backends.interface import KERNELS
from recpilot_jax.kernels.choice import Kernels, backend_named
from recpilot_jax.learner.cluster import by_leader
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.run.config import RunConfig
from recpilot_jax.storage.files import read_manifest, write_json
from recpilot_jax.storage.paths import Location

VERSION = 1
KERNELS_FILE = "kernels.json"


def require_usable(setting: str, dtype: jnp.dtype) -> None:
    if setting != "auto":
        try:
            backend_named(setting).require_usable(dtype)
        except RecPilotError as error:
            raise RecPilotError(f"RunConfig.kernels cannot be '{setting}': {error}.") from error


@contextlib.contextmanager
def building_native_kernels(config: RunConfig) -> Iterator[None]:
    """Compiles the C++ kernels during a `with` block. If that fails, autotuning later says why."""
    with ThreadPoolExecutor(1) as pool:
        if config.kernels == "auto" and jax.default_backend() == "cpu":
            pool.submit(backend_named("native").require_usable, config.policy.arithmetic)
        yield


def kept_kernels(folder: Location, config: RunConfig) -> Kernels | None:
    """Returns the run's stored kernel back ends, if they still work for this device and config."""
    if not (folder / KERNELS_FILE).exists():
        return None
    record = read_manifest(folder / KERNELS_FILE, VERSION, "a run folder")
    if record.get("for") != _occasion(config):
        return None
    try:
        for name in {record["chosen"][kernel] for kernel in KERNELS}:
            backend_named(name).require_usable(config.policy.arithmetic)
    except RecPilotError:
        return None
    return Kernels.named(record["chosen"])


def choose_kernels(
    folder: Location, config: RunConfig, spec: PolicySpec
) -> tuple[Kernels, Verdicts]:
    """Checks and times the back ends that `config.kernels` allows, and stores the choice."""
    turns = jax.device_count() // spec.item_shards * config.grpo.microbatches
    policy, histories = config.policy, config.grpo.histories // turns
    items = spec.shards.padded_size // spec.item_shards
    group, length = config.grpo.group_size, policy.session_length
    sizes = trial_sizes(items, policy.table_width, histories, group, length, policy.arithmetic)
    chosen, verdicts = choose(config.kernels, sizes)
    if policy.attention == "full" and config.kernels != "xla":
        chosen["attention"], verdicts["attention"] = choose_attention(
            policy.heads, policy.head_width, policy.arithmetic
        )
    tried = {k: {name: v._asdict() for name, v in verdicts[k].items()} for k in verdicts}
    record = {"version": VERSION, "for": _occasion(config), "chosen": chosen, "tried": tried}
    by_leader(lambda: write_json(folder / KERNELS_FILE, record))
    return Kernels.named(chosen), verdicts


def _occasion(config: RunConfig) -> dict[str, Any]:
    # Only an accelerator's trial has the run's own sizes.
    turns = jax.device_count(), config.item_shards, config.grpo.microbatches
    sizes = [*turns, config.grpo.histories, config.grpo.group_size]
    return ({} if jax.default_backend() == "cpu" else {"sizes": sizes}) | {
        "setting": config.kernels,
        "device": jax.devices()[0].device_kind,
        "dtype": config.policy.arithmetic.name,
        "width": config.policy.table_width,
    }
