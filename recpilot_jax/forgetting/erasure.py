"""Finds, under some paths, what this package stores about a user, and erases it."""

import contextlib
import json
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from recpilot_jax.data import store
from recpilot_jax.errors import LONGEST_ID, RecPilotError, require
from recpilot_jax.forgetting import runs, tables
from recpilot_jax.forgetting.prepared import erase_from_prepared
from recpilot_jax.forgetting.runs import Erased
from recpilot_jax.llm import cache
from recpilot_jax.model.bundle import CARD, WEIGHTS
from recpilot_jax.model.item_index import as_id
from recpilot_jax.model.output_files import columns_of
from recpilot_jax.reports import memory, page_files
from recpilot_jax.run.manifest import MANIFEST
from recpilot_jax.run.refit import FINAL
from recpilot_jax.run.setup.opening import OUTPUTS
from recpilot_jax.serving.histories import backends
from recpilot_jax.serving.histories.store import HistoryStore, Write
from recpilot_jax.storage.paths import locate
from recpilot_jax.storage.sqlite import mark_of
from recpilot_jax.updating.publishing import previous_of

_RUNS_OWN = {*OUTPUTS, MANIFEST, "tensorboard", "profile", "demo_shop"} - {"export", FINAL}
_OF_A_REPORT = {"version", "user", "ranking"}
Eraser = Callable[[], Iterable[Erased]]


class Erasure:
    """The erasure of one user. Making it checks the paths, and changes nothing."""

    def __init__(self, user: object, paths: Sequence[Any]) -> None:
        self._user = as_id(user)
        is_id = isinstance(user, str | int) and 0 < len(self._user) <= LONGEST_ID
        require(is_id, f"Give the user's id, of up to {LONGEST_ID:,} characters.")
        is_list = isinstance(paths, list | tuple) and paths
        require(
            bool(is_list) and all(isinstance(path, str | os.PathLike) for path in paths),
            "Give a list of the files, folders and Redis addresses to erase the user from.",
        )
        self._erasers: list[Eraser] = []
        self._exports: list[Path] = []
        self._others: list[Path] = []
        self._seen: set[Path] = set()
        for name in map(os.fspath, paths):
            self._add(name)

    def run(self, say: Callable[[str], None]) -> dict[str, Any]:
        """Erases the user, and returns what `recpilot_jax.forget_user` does."""
        erased = []
        for path, what, count in (found for erase in self._erasers for found in erase()):
            if count:
                erased.append({"path": str(path), "what": what, "count": count})
                say(f"Erased from {path}: {what}, {count:,}.")
        if not erased:
            say("Nothing about this user was found to erase. Ids are compared as text.")
        for export in self._exports:
            say(f"Updates of {export} will leave the user out.")
        left = [str(file) for file in self._others if file.is_file() and self._mentions(file)]
        for name in left:
            say(f"Not changed, though it has the id: {name}. Edit or delete it yourself.")
        return {"erased": erased, "models": list(map(str, self._exports)), "left": left}

    def _add(self, name: str) -> None:
        if name.startswith(backends.REDIS_SCHEMES):
            histories = HistoryStore(name)
            self._erasers.append(lambda: self._from_histories(histories))
            return
        if not isinstance(path := locate(name), Path):
            raise RecPilotError(f"{name} is in a bucket. Erase a local copy, and upload that.")
        require(path.exists(), f"There is no {path}.")
        self._visit(path)
        require(
            path not in self._others,
            f"{path} is none of the files that RecPilot writes about users, so nothing was erased. "
            "Erase a user from your own log yourself.",
        )
        for beside in (previous_of(path), page_files.memory_beside(path)) * path.is_dir():
            self._visit(Path(beside))

    def _visit(self, path: Path) -> None:
        if not path.exists() or path.resolve() in self._seen:
            return
        self._seen.add(path.resolve())
        if path.is_file():
            self._visit_file(path)
        elif (path / CARD).is_file() and (path / WEIGHTS).is_file():
            self._exports.append(path)
            self._erasers.append(lambda: runs.erase_from_export(path, self._user))
        elif (path / store.MANIFEST).is_file() and (path / "users.json").is_file():
            self._erasers.append(lambda: [(path, "events", erase_from_prepared(path, self._user))])
        elif path.is_dir():
            children = sorted(path.iterdir())
            if runs.is_run(path):
                self._erasers.append(lambda: runs.erase_from_run(path, self._user))
                children = [x for x in children if x.name not in _RUNS_OWN]
                children.append(runs.data_of(path))
            for child in children:
                self._visit(Path(os.path.realpath(child)) if child.is_symlink() else child)

    def _visit_file(self, file: Path) -> None:
        user, mark = self._user, mark_of(file)
        if mark == backends.MARK:
            self._erasers.append(lambda: self._from_histories(HistoryStore(str(file))))
        elif mark == memory.MARK:
            self._erasers.append(lambda: [(file, "entries", memory.Memory(file).forget(user))])
        elif mark == cache.MARK:
            self._erasers.append(lambda: [(file, "replies", cache.Cache(file).forget(user))])
        elif file.suffix == ".json" and (owner := _owner_of_report(file)) is not None:
            self._erasers += [lambda: _delete_report(file)] * (owner == user)
        elif tables.has_rows_of_users(file):
            self._erasers.append(lambda: [(file, "rows", tables.erase_rows(file, user))])
        elif file.stat().st_size and not _is_page(file):
            self._others.append(file)

    def _from_histories(self, histories: HistoryStore) -> Iterator[Erased]:
        (written,) = histories.write([Write("erase", self._user)])
        histories.backend.scrub(whole=True)
        yield histories.backend.name, "events", written.before

    def _mentions(self, file: Path) -> bool:
        """Says whether a file that is not ours has the id, as a word or in a Parquet column."""
        word = rb"(?<![\w.])" + re.escape(self._user.encode()) + rb"(?!\w)"
        with file.open("rb") as content:
            if content.read(4) == b"PAR1":
                return "user" in columns_of(file) and tables.count_in_parquet(file, self._user) > 0
            with contextlib.suppress(ValueError):  # It has been emptied since it was found.
                return bool(re.search(word, mmap.mmap(content.fileno(), 0, prot=mmap.PROT_READ)))
        return False


def _owner_of_report(file: Path) -> str | None:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        if set(found := json.loads(file.read_bytes())) >= _OF_A_REPORT:
            return found["user"]
    return None


def _is_page(file: Path) -> bool:
    """Says whether a file is the HTML or Markdown of a report, which goes with its JSON."""
    is_named = file.suffix[1:] in page_files.ENDINGS and file.with_suffix(".json").is_file()
    return is_named and _owner_of_report(file.with_suffix(".json")) is not None


def _delete_report(file: Path) -> Iterator[Erased]:
    pages = [x for end in page_files.ENDINGS if (x := file.with_suffix(f".{end}")).exists()]
    for page in pages:
        page.unlink()
    yield file.parent, "files of a report", len(pages)
