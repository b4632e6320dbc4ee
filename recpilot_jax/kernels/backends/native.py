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
from recpilot_jax.kernels.head import MASKED
from recpilot_jax.kernels.rows import QueryRows, ceil_div
from recpilot_jax.storage.caches import cache_folder
from recpilot_jax.storage.scratch import temporary_folder

SOURCE = Path(__file__).with_suffix(".cc")
PASSES = ("totals", "top_logits", "gradients", "likelier_mass", "segment_logits")
FLAGS = ("-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-fPIC", "-w", "-DNDEBUG")
MAX_SPANS = 32
"""The log-probs kernel cuts the item table into at most this many spans, which threads share."""
MIN_SPAN = 512
FEWEST_ROUNDED_ITEMS = 50_000
"""A smaller table is multiplied in float32, since the network then takes most of the time."""
SPARE_ITEMS, ROUNDING_MARGIN = 8, 0.03
"""Rounding can reorder items, so more are kept, down to this share of a logit below the floor."""
Shapes = Sequence[tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class Native(Backend):
    name = "native"
    kernels = ("log_probs", "draw")

    def require_usable(self, dtype: jnp.dtype) -> None:
        require(jax.default_backend() == "cpu", "it runs on a CPU only")
        require(
            _library().has_bfloat16() or dtype == jnp.float32,
            "it computes in float32 only, on a processor without AVX-512's bfloat16",
        )

    def fingerprint(self) -> str:
        return build().name

    def product_dtype(self, items: int, dtype: jnp.dtype) -> jnp.dtype:
        is_worth_it = items >= FEWEST_ROUNDED_ITEMS and _library().has_bfloat16()
        return jnp.dtype(jnp.bfloat16) if is_worth_it else dtype

    def totals(self, rows: QueryRows, *, by_segment: bool, with_mean: bool) -> Totals:
        items = len(rows.table)
        span = self.segment(rows.whole_size) if by_segment else _span(items)
        shape = len(rows.hidden), ceil_div(items, span)
        return Totals(*_call("totals", [shape, shape], rows, span=np.int64(span)))

    def top_logits(self, rows: QueryRows, k: int, floors: Float[Array, "N"]) -> TopLogits:
        """On a large table, finds more than k items in bfloat16, and scores those again exactly."""
        dtype = self.product_dtype(len(rows.table), rows.hidden.dtype)
        is_exact = dtype == rows.hidden.dtype
        shape = len(rows.hidden), k if is_exact else k + max(k // 4, SPARE_ITEMS)
        rounded = rows._replace(hidden=rows.hidden.astype(dtype))
        floors = jnp.maximum(floors - ROUNDING_MARGIN * (10 + jnp.abs(floors)), MASKED)
        shapes = [shape[:1], shape]
        found = TopLogits(*_call("top_logits", shapes, rounded, floors, integers=[shape]))
        return found if is_exact else _scored_exactly(found, rows)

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


def _scored_exactly(found: TopLogits, rows: QueryRows) -> TopLogits:
    """Replaces the rounded logits of the best items, and their terms of the log-sum-exp."""
    exact = (rows.table[found.items] * rows.hidden[:, None]).sum(-1)
    exact = jnp.where(found.logits > MASKED / 2, exact, found.logits)
    new, old = (jnp.exp(x - found.log_mass[:, None]).sum(-1) for x in (exact, found.logits))
    return TopLogits(found.log_mass + jnp.log1p(new - old), exact, found.items)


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
    _library()
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in floats]
    results += [jax.ShapeDtypeStruct(shape, jnp.int32) for shape in integers]
    call = jax.ffi.ffi_call(f"recpilot_{name}", results)
    hidden, halves = rows.hidden.astype(jnp.float32), np.bool(rows.hidden.dtype == jnp.bfloat16)
    inputs = hidden, rows.history, rows.active, rows.mask_bits, rows.table, *rest
    return call(*inputs, halves=halves, **given)


@functools.cache
def _library() -> ctypes.CDLL:
    """Loads the compiled library, and registers its functions with XLA."""
    try:
        library = ctypes.CDLL(str(build()))
    except OSError as error:
        raise RecPilotError(f"its library cannot be built or loaded: {error}") from error
    for name in PASSES:
        jax.ffi.register_ffi_target(f"recpilot_{name}", jax.ffi.pycapsule(getattr(library, name)))
    return library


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
