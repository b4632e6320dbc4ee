"""Adds the path to an error about a full disk, which the operating system leaves out."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class DiskFullError(OSError):
    """A write failed on a full disk, a quota or a limit on file size."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


@contextlib.contextmanager
def writing(path: Path, draft: Path | None = None) -> Iterator[None]:
    """Makes a full-disk error in the block name `path`, unless it names a file outside `draft`."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        named = error.filename
        is_own = named is None or (draft and Path(named).is_relative_to(draft))
        raise DiskFullError(error.errno, error.strerror, str(path if is_own else named)) from error
