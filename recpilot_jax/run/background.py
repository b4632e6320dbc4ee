"""Background computation on a daemon thread, which never delays the exit of the process."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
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
