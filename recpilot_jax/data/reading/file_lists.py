"""Lists the data files of a path, a glob or a Hive-partitioned folder."""

import glob
import os
import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recpilot_jax.errors import require
from recpilot_jax.storage import buckets
from recpilot_jax.storage.paths import Location, locate

TFDS = "tfds:"
Partition = dict[str, str | None]
"""The column values that a file's path implies, as the folder name `shop=north` does."""

_UNREAD = {".tar", ".tgz", ".pkl", ".pickle", ".avro", ".orc", ".feather", ".arrow"}
_MARKER = re.compile(
    r"(_(SUCCESS|temporary|(common_)?metadata|(started|committed)_.*)|.*\$folder\$|Thumbs\.db|~\$.*)$"
)
"""The names of marker and lock files that Spark, Hadoop, Windows and Excel leave among data."""
_TABLE_FORMATS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata": "an Iceberg"}


def files_of(data: Any) -> list[Location]:
    """Returns the files that a path, glob or folder names. A dataframe has none."""
    return list(partitioned_files(data))


def partitioned_files(data: Any) -> dict[Location, Partition]:
    """Returns the sorted files of a path, glob or folder, each with its Hive partition's values."""
    if not isinstance(data, str | os.PathLike) or str(data).startswith(TFDS):
        return {}
    path, files = locate(data), dict[Location, Partition]()
    if path.exists():
        found, named = {path: path.is_file()}, len(path.parts)
    else:
        found = {x: is_file for x, is_file in _matches(path).items() if not _MARKER.match(x.name)}
        named = next((n for n, part in enumerate(path.parts) if glob.has_magic(part)), 0)
    require(bool(found), f"There is no file {path}.")
    for match, is_file in found.items():
        for file in [match] if is_file else _files_in(match):
            require(
                not _UNREAD & set(map(str.lower, file.suffixes)),
                f"Cannot read {file}. Unpack it, or save it as CSV, Parquet or JSON lines.",
            )
            files[file] = _partition(file.parts[named:-1])
    require(bool(files), f"There are no files in {path}.")
    return files


def _files_in(folder: Location) -> list[Location]:
    """Lists a folder's files recursively, skipping hidden and marker files as Spark does."""
    require(folder.is_dir(), f"{folder} is neither a file nor a folder.")
    require(
        not (folder / "dataset.json").is_file(),
        f"{folder} is prepared data. Give the log that it was made from.",
    )
    for mark, kind in _TABLE_FORMATS.items():
        require(
            not (folder / mark).exists() or not (folder / mark).is_dir(),
            f"{folder} is {kind} table, whose files may hold rows that were deleted. Export its "
            "rows to Parquet, or give them as a dataframe, such as Spark's.",
        )
    escaped = Path(glob.escape(str(folder))) if isinstance(folder, Path) else folder
    return [
        path
        for path, is_file in _matches(escaped / "**" / "*").items()
        if is_file and not any(map(_is_hidden, path.parts[len(folder.parts) :]))
    ]


def _matches(pattern: Location) -> dict[Location, bool]:
    """Maps each path that matches to whether it is a file."""
    if not isinstance(pattern, Path):
        return dict(buckets.glob(pattern).items())
    paths = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    return {path: path.is_file() for path in paths}


def _is_hidden(name: str) -> bool:
    return bool(_MARKER.match(name)) or (name.startswith(("_", ".")) and "=" not in name)


def _partition(folders: Sequence[str]) -> Partition:
    pairs = (map(urllib.parse.unquote, name.split("=", 1)) for name in folders if "=" in name)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
