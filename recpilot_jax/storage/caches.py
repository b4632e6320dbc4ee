"""The user's cache folder, for compiled programs and downloaded data. It is safe to delete."""

import contextlib
import tempfile
from pathlib import Path

MAX_PROGRAM_BYTES = 2**30


def cache_folder() -> Path:
    """Returns the user's cache folder, making it if need be. Raises `OSError` if it cannot."""
    import platformdirs  # A machine that only runs the kernels may lack it.

    return platformdirs.user_cache_path("recpilot-jax", ensure_exists=True)


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has already configured it."""
    import jax  # Data preparation uses `cache_folder`, and must not import JAX.

    # Only host 0 writes the cache. If it alone found a program there, the other hosts would wait
    # for its part of the GPU compiler's autotuning.
    if jax.distributed.is_initialized() and jax.default_backend() == "gpu":
        return
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # With no writable cache, JAX compiles each time.
            folder = cache_folder() / "xla"
            folder.mkdir(exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            _drop_truncated_programs(folder)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", MAX_PROGRAM_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _drop_truncated_programs(folder: Path) -> None:
    """Deletes entries of JAX's cache that a kill or a full disk cut short. JAX would warn of them.

    JAX writes an entry's `-atime` file last, so an entry that lacks one is incomplete.
    """
    for program in folder.glob("*-cache"):
        if not program.with_name(program.name.removesuffix("cache") + "atime").exists():
            program.unlink(missing_ok=True)
