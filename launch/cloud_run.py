"""What the TPU and GKE launchers share: the run's cloud name, and the user's files to send."""

import argparse
import hashlib
import os
import re
from pathlib import Path

from flags import require, values_of

INPUT_FLAGS = ("--data", "--items", "--init_from")


def add_include_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--include",
        action="append",
        default=[],
        metavar="PATH",
        help="a file or folder to copy to the hosts, such as a reward's module; can repeat",
    )


def run_name(train_flags: list[str]) -> str:
    """Derives a name from the run folder, so that the cloud refuses to launch one run twice."""
    folder = ["", *values_of("--run_dir", train_flags)][-1].rstrip("/")
    require(
        folder.startswith("gs://"),
        "Give train --run_dir=gs://BUCKET/FOLDER: all hosts must see it, and it must outlive them.",
    )
    words = re.findall(r"[a-z0-9]+", folder.rpartition("/")[2].lower()[:20])
    return "-".join(["recpilot", *words, hashlib.sha256(folder.encode()).hexdigest()[:6]])


def own_files(included: list[str], train_flags: list[str]) -> list[Path]:
    """Returns the user's files to copy to every host, as paths relative to the working folder."""
    # A relative name that is no file here may be a built-in gin file, or lie on a search path.
    gin_files = [
        name
        for name in values_of("--gin_file", train_flags)
        if Path(name).is_file() or Path(name).is_absolute()
    ]
    files = set()
    for name in included + gin_files:
        path = Path(name)
        require(path.exists(), f"There is no {name}.")
        require(
            not path.is_absolute() and ".." not in path.parts,
            f"Cannot copy {name} to the hosts. Use a relative path inside the working folder.",
        )
        files |= set(files_under(path))
    for file in files:
        require(file.is_file() and os.access(file, os.R_OK), f"Cannot read {file} as a file.")
    for flag in INPUT_FLAGS:
        for value in values_of(flag, train_flags):
            require(
                "gs://" in value or any(file.is_relative_to(value) for file in files),
                f"The hosts cannot see {flag}={value}. Copy it to gs://, or --include it.",
            )
    return sorted(files)


def files_under(path: Path) -> list[Path]:
    """Lists the files under a path, except hidden ones, which may be caches or secrets."""
    if not path.is_dir():
        return [path]
    return [
        file
        for child in sorted(path.iterdir())
        if not child.name.startswith((".", "__pycache__")) and child.exists()
        for file in files_under(child)
    ]
