"""Background computation on threads that do not hold up the exit of the process."""

import collections
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


def started(work: Callable[[], Result]) -> Future[Result]:
    """Calls `work` on a daemon thread. It must write no files, since an exit may cut it short."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # `future.result()` raises it.
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def ahead(endless: Iterator[Result], count: int) -> Iterator[Result]:
    """Yields an endless iterator's items, while a thread makes the next `count`. Each is quick."""
    pool = ThreadPoolExecutor(1)
    coming = collections.deque(pool.submit(next, endless) for _ in range(count))
    try:
        while True:
            coming.append(pool.submit(next, endless))
            yield coming.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
