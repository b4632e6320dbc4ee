"""Keeps private data out of a folder of reports, which a shop may publish as it is."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.sqlite import move_database

ENDINGS = "html", "md", "json"
MEMORY = "memory.sqlite"


def memory_beside(out: Path) -> Path:
    folder = out if out.name not in ("", "..") else out.resolve()
    require(bool(folder.name), f"Name a --memory, since nothing lies beside {out}.")
    return folder.with_name(f"{folder.name}.{MEMORY}")


def memory_outside(out: Location, named: Path | None, say: Callable[[str], None]) -> Path:
    """Returns a memory file's path outside `out`, and moves out one that an older release left."""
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
        beside = memory_beside(out)
        require(
            not beside.exists(),
            f"{inside} would be published with the pages, and {beside} is taken. Move it away.",
        )
        for ending in (".cache", ""):  # The memory moves last, so that a retry finds it.
            move_database(Path(f"{inside}{ending}"), Path(f"{beside}{ending}"))
        say(f"Moved {inside}, which holds every shopper's memory, to {beside}.")
    return named or memory_beside(out)


def named_after(user: str, folder: Location) -> Iterator[str]:
    """Yields the stems of a user's report files from older releases, which named the user."""
    start = re.sub(r"[^A-Za-z0-9_-]+", "_", user).strip("_-")[:60] or "shopper"
    for file in folder.glob(f"{start}-{'?' * 10}.json"):
        with contextlib.suppress(ValueError, AttributeError):  # It is some other file.
            if json.loads(file.read_bytes()).get("user") == user:
                yield file.stem
