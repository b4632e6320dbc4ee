"""An exclusive lock on a local file, which the operating system releases if its process dies."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from recpilot_jax.errors.extras import require_posix
from recpilot_jax.process.clean_up import if_stopped


@contextlib.contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Holds an `flock` on `path` for the block, and then deletes the file.

    If the lock is taken and `wait` is false, this raises `BlockingIOError`.
    """
    require_posix()
    import filelock  # A machine that only runs the kernels may lack it.

    # A soft lock would outlive a killed process, and a signal's clean-up runs on another thread.
    lock = filelock.FileLock(path, thread_local=False, fallback_to_soft=False)
    try:
        held = lock.acquire(blocking=wait)
    except filelock.Timeout as error:
        raise BlockingIOError(str(error)) from error
    with held, if_stopped(path.unlink):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)  # filelock never accepts a lock on a deleted file.
