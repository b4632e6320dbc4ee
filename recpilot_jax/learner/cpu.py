"""Settings of glibc's memory allocator that make training faster on a CPU."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8
"""The numbers by which glibc's `mallopt` names these options, from `malloc.h`."""
_USUAL = {_MMAP_MAX: 2**16, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**28}
"""Between steps, only arrays of over 32 MB get fresh pages, each of which costs a fault."""


def use_one_heap() -> None:
    """Makes all threads share one heap, so that `keeping_freed_memory` applies to XLA's too.

    Call it before JAX starts its threads.
    """
    _set({_ARENA_MAX: 1, **_USUAL})


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stops glibc from giving a step's scratch memory back to the system after every step.

    Faulting it in again would be a third of the next step's time.
    """
    _set({_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1})
    try:
        yield
    finally:
        _set(_USUAL)


def release_freed_memory() -> None:
    """Returns the heap's freed memory to the operating system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
