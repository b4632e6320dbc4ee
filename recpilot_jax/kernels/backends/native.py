"""The CPU back end: `native.cc`, compiled on first use by the machine's own C++ compiler."""

import ctypes
import dataclasses
import functools
import hashlib
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.kernels.backends.interface import Backend, Proposals, TopLogits, Totals
from recpilot_jax.kernels.rows import QueryRows, ceil_div
from recpilot_jax.storage.caches import cache_folder
from recpilot_jax.storage.scratch import temporary_folder

SOURCE = Path(__file__).with_suffix(".cc")
PASSES = ("totals", "top_logits", "gradients", "likelier_mass", "segment_logits")
FLAGS = ("-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-fPIC", "-w", "-DNDEBUG")
MAX_SPANS = 32
"""The log-probs kernel cuts the item table into at most this many spans, which threads share."""
MIN_SPAN = 512
Shapes = Sequence[tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class Native(Backend):
    name = "native"
    kernels = ("log_probs", "draw")

    def require_usable(self, dtype: jnp.dtype) -> None:
        require(jax.default_backend() == "cpu", "it runs on a CPU only")
        require(dtype == jnp.float32, "it computes in float32 only")
        _register()

    def totals(self, rows: QueryRows, *, by_segment: bool, with_mean: bool) -> Totals:
        items = len(rows.table)
        span = self.segment(rows.whole_size) if by_segment else _span(items)
        shape = len(rows.hidden), ceil_div(items, span)
        return Totals(*_call("totals", [shape, shape], rows, span=np.int64(span)))

    def top_logits(self, rows: QueryRows, k: int) -> TopLogits:
        shape = len(rows.hidden), k
        return TopLogits(*_call("top_logits", [shape[:1], shape], rows, integers=[shape]))

    def gradients(
        self, rows: QueryRows, normaliser: Float[Array, "N"], weight: Float[Array, "N"]
    ) -> tuple[Float[Array, "N E"], Float[Array, "V E"]]:
        shapes, span = [rows.hidden.shape, rows.table.shape], np.int64(_span(len(rows.table)))
        return tuple(_call("gradients", shapes, rows, normaliser, weight, span=span))

    def likelier_mass(self, rows: QueryRows, proposals: Proposals) -> Float[Array, "N P"]:
        return _call("likelier_mass", [proposals.thresholds.shape], rows, *proposals)[0]

    def segment_logits(
        self, rows: QueryRows, first: Int[Array, "N P"]
    ) -> Float[Array, "N P segment"]:
        shape = *first.shape, self.segment(rows.whole_size)
        return _call("segment_logits", [shape], rows, first)[0]


def _span(items: int) -> int:
    return ceil_div(items, MAX_SPANS * MIN_SPAN) * MIN_SPAN


def _call(
    name: str,
    floats: Shapes,
    rows: QueryRows,
    *rest: Array,
    integers: Shapes = (),
    **given: Any,
) -> Any:
    """Calls the C++ function `name`. `floats` and `integers` are the shapes of its results."""
    _register()
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in floats]
    results += [jax.ShapeDtypeStruct(shape, jnp.int32) for shape in integers]
    call = jax.ffi.ffi_call(f"recpilot_{name}", results)
    return call(rows.hidden, rows.history, rows.active, rows.mask_bits, rows.table, *rest, **given)


@functools.cache
def _register() -> None:
    try:
        library = ctypes.CDLL(str(build()))
    except OSError as error:
        raise RecPilotError(f"its library cannot be built or loaded: {error}") from error
    for name in PASSES:
        jax.ffi.register_ffi_target(f"recpilot_{name}", jax.ffi.pycapsule(getattr(library, name)))


def build() -> Path:
    """Returns the path of the compiled library, building it if the cache does not have it.

    The cache's key covers the source, JAX's version, the compiler (`CXX`) and the processor.
    """
    try:
        compiler, *own_flags = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    except ValueError as error:
        raise RecPilotError(f"CXX cannot be read as a command: {error}") from error
    command = [compiler, *FLAGS, *own_flags]
    # The compiler's macros name its version, and every instruction set that it will use.
    macros = _run([*command, "-dM", "-E", "-x", "c++", os.devnull])
    identity = repr((SOURCE.read_text(), jax.__version__, command, sorted(macros.splitlines())))
    library = cache_folder() / f"native-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        with temporary_folder("building-", library.parent) as scratch:
            built = scratch / library.name
            _run([*command, "-shared", "-I", jax.ffi.include_dir(), str(SOURCE), "-o", str(built)])
            built.replace(library)
    return library


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError as error:
        raise RecPilotError(f"it needs a C++ compiler, and there is no {command[0]}") from error
    faults = [line for line in done.stderr.splitlines() if "error" in line]
    said = faults[0] if faults else done.stderr.strip() or f"exit status {done.returncode}"
    require(not done.returncode, f"the C++ compiler {command[0]} failed: {said}")
    return done.stdout
