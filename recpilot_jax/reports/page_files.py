"""Keeps private data out of a folder of reports, which a shop may publish as it is."""

from collections.abc import Callable
from pathlib import Path

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.storage import migrations
from recpilot_jax.storage.paths import Location

ENDINGS = "html", "md", "json"
MEMORY = "memory.sqlite"


def memory_beside(out: Path) -> Path:
    folder = out if out.name not in ("", "..") else out.resolve()
    require(bool(folder.name), f"Name a --memory, since nothing lies beside {out}.")
    return folder.with_name(f"{folder.name}.{MEMORY}")


def memory_outside(out: Location, named: Path | None, say: Callable[[str], None]) -> Path:
    """Returns the path of the shoppers' private SQLite file: `named`, or else beside `out`.

    The report folder `out` may be published, so such a file inside it is moved out.
    """
    if not isinstance(out, Path):
        if named is None:
            raise RecPilotError("With --out in a bucket, name a local --memory.")
        return named
    inside = out / MEMORY
    require(
        not (named and named.resolve().is_relative_to(out.resolve())),
        f"--memory {named} would be published with the pages. Name a file outside {out}, or leave "
        f"the flag out: {inside} then moves beside that folder, and is still used.",
    )
    if inside.is_file():
        migrations.move_memory(inside, beside := memory_beside(out))
        say(f"Moved {inside}, which holds every shopper's memory, to {beside}.")
    return named or memory_beside(out)
