"""Parsing of local and gs:// paths. `etils.epath` gives the latter the methods of `pathlib`."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from etils import epath

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.storage import buckets

Location: TypeAlias = Path | epath.Path
"""A local path, which is always a `Path`, or a gs:// path, which is always an `epath.Path`."""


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
        f"{text} has lost a slash, which pathlib.Path drops. Give gs://... as a string.",
    )
    if scheme := re.match(r"[A-Za-z][\w+.-]*://", text):
        raise RecPilotError(f"Cannot use {text}: a path is local or gs://, not {scheme[0]}.")
    return Path(text)


def resolved(path: Location) -> Location:
    """Makes a local path absolute. A gs:// path is left alone, since `resolve` would corrupt it."""
    return path.resolve() if isinstance(path, Path) else path
