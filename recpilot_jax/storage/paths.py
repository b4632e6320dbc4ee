"""Paths as users give them. `epath` gives a bucket's paths the methods of `pathlib`."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from etils import epath

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.storage import buckets

Location: TypeAlias = Path | epath.Path
"""A `Path` is always local, and an `epath.Path` always in a bucket."""


def locate(name: str | os.PathLike[str]) -> Location:
    """Parses a local or gs:// path, and checks that a bucket can be read.

    The check is made here because `exists` would report a missing bucket as a missing file.
    """
    text = os.fspath(name)
    if text.startswith("gs://"):
        require(bool(re.match(r"gs://\w[\w.-]*(/|$)", text)), f"{text} names no bucket.")
        buckets.require_readable(path := epath.Path(text))
        return path
    require(
        not text.startswith("gs:/"),
        f"{text} has lost a slash, as pathlib.Path makes it do. Give gs://... as a string.",
    )
    if scheme := re.match(r"[A-Za-z][\w+.-]*://", text):
        raise RecPilotError(f"Cannot use {text}: a path is local or gs://, not {scheme[0]}.")
    return Path(text)


def resolved(path: Location) -> Location:
    """Makes a local path absolute.

    `epath`'s `resolve` would put the working folder before gs://.
    """
    return path.resolve() if isinstance(path, Path) else path
