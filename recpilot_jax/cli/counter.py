"""Progress through a known number of users or items, shown on standard error."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn

from recpilot_jax.run.training.progress_display import SECONDS_BETWEEN_LINES, TerminalBar


@contextlib.contextmanager
def counting(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Shows progress towards `total`, and yields a function to call with the number done so far."""
    console = Console(stderr=True, highlight=False)
    columns = *TerminalBar.get_default_columns(), MofNCompleteColumn()

    def show(done: int) -> None:
        bar.update(task, completed=done)
        if bar.line_is_due():
            seconds = round((total - done) * (time.monotonic() - bar.began) / done)
            console.print(f"{label} {done:,}/{total:,}  {datetime.timedelta(seconds=seconds)} left")

    with TerminalBar(
        console, *columns, first_line=SECONDS_BETWEEN_LINES, transient=True, refresh_per_second=2
    ) as bar:
        task = bar.add_task(label, total=total)
        yield show
