"""Ends a command at once on Ctrl-C, SIGTERM or SIGHUP, without raising an exception.

An exception would wait for native code to return, can be swallowed by an import or a finaliser, and
leads to an interpreter shutdown that crashes while XLA is compiling. So the main thread is blocked
where it stands, and another thread cleans up and exits.
"""

import atexit
import contextlib
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from recpilot_jax.errors import RecPilotError
from recpilot_jax.errors.extras import require_posix
from recpilot_jax.process.clean_up import clean_up, halt, uninterrupted

CLEAN_UP_SECONDS = 5
"""The process exits this long after a signal, even if a slow disk or bucket delays the clean-up."""
_SHOW_CURSOR = b"\x1b[?25h"
_handlers: list[object] = [signal.SIG_DFL]
"""The signal handlers that would end the process, which `instead_of_ending` may replace."""


def exit_on_signals() -> None:
    """Makes Ctrl-C, SIGTERM and SIGHUP clean up and exit, with status 128 plus the signal number.

    A command calls this before its slow imports. The Python API never calls it.
    """
    try:
        require_posix()
    except RecPilotError as error:
        sys.exit(f"error: {error}")
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    # Python's C handler writes to the pipe, even while the main thread is in native code.
    signal.set_wakeup_fd(write_end)

    def handler(number: int, _: object) -> None:
        os.write(write_end, bytes([number]))  # An event loop may have taken the wake-up descriptor.
        halt()

    def watch() -> None:
        # A signal that has another handler for now, as in training or serving, is left to it.
        while signal.getsignal(number := os.read(read_end, 1)[0]) is not handler:
            pass
        _exit(number)

    def restore_defaults() -> None:
        signal.set_wakeup_fd(-1)
        for number in taken:
            signal.signal(number, signal.SIG_DFL)

    # A signal that nohup or a shell's & ignores stays ignored.
    ending = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    taken = [number for number in ending if signal.getsignal(number) != signal.SIG_IGN]
    _handlers.append(handler)
    for number in taken:
        signal.signal(number, handler)
    threading.Thread(target=watch, name="signals", daemon=True).start()
    # The watching thread exists neither in a forked child nor after the interpreter's shutdown.
    os.register_at_fork(after_in_child=restore_defaults)
    atexit.register(restore_defaults)
    with uninterrupted():  # `_exit` would hang on this import if a signal had halted it.
        importlib.import_module("psutil")


@contextlib.contextmanager
def instead_of_ending(number: int, action: Callable[[], object]) -> Iterator[None]:
    """Makes a signal call `action` during the block, unless the user handles or ignores it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(number) not in _handlers:
        yield
        return
    earlier = signal.signal(number, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(number, earlier)


def _exit(number: int) -> None:
    threading.Timer(CLEAN_UP_SECONDS, os._exit, [128 + number]).start()
    try:
        # Threads that go on would report that their files and child processes have gone.
        stderr = os.dup(2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        _end_children()
        clean_up()
        if os.isatty(stderr):  # A progress bar hides the cursor, and leaves its line open.
            os.write(stderr, _SHOW_CURSOR + b"\n")
        if number == signal.SIGINT:
            os.write(stderr, b"Interrupted.\n")
        sys.stdout.flush()
    finally:
        os._exit(128 + number)


def _end_children() -> None:
    """Ends all child processes, such as the C++ compiler or any that a user's code has started."""
    import psutil

    children = psutil.Process().children(recursive=True)
    # SIGTERM comes first, since a compiler then deletes its temporary files.
    for number in (signal.SIGTERM, signal.SIGKILL):
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.send_signal(number)
        _, children = psutil.wait_procs(children, 0.5)
