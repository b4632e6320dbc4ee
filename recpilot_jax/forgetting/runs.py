"""Erases a user from the files of a training run, and lists the user in an exported model."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import markupsafe
import numpy as np

from recpilot_jax.data import store
from recpilot_jax.data.demo_shop import LOG, demo_source
from recpilot_jax.errors import RecPilotError
from recpilot_jax.forgetting.tables import erase_rows
from recpilot_jax.model import forgotten
from recpilot_jax.model.bundle import ITEMS, LEARNT, load_arrays, save_arrays
from recpilot_jax.model.learnt import RECORDS, without_user
from recpilot_jax.run.manifest import MANIFEST, Manifest
from recpilot_jax.run.refit import FINAL, REFIT
from recpilot_jax.run.setup.initial_weights import INITIAL_WEIGHTS_FILE
from recpilot_jax.storage import lease
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.files import read_json, replacing, write_json, write_text

Erased = tuple[Path | str, str, int]
"""A path or an address, the kind of thing that was erased there, and how many."""
_HASHES = "hashed purchases"


def erase_from_export(export: Path, user: str) -> Iterator[Erased]:
    with forgotten.changing_list(export):
        users = forgotten.united(forgotten.read_forgotten(export), forgotten.listing(user))
        forgotten.write_forgotten(export, users)
    if (record := export / LEARNT).exists():
        yield record, _HASHES, _erase_hashes(record, user, read_json(export / ITEMS))


def is_run(folder: Path) -> bool:
    """Says whether a folder is a training run's. Another program's may have a `run.json` too."""
    with contextlib.suppress(RecPilotError, OSError, TypeError):
        return {"version", "fingerprint", "config"} <= set(read_json(folder / MANIFEST))
    return False


def data_of(run: Path) -> Path:
    """Returns the folder of a run's prepared data, which may lie elsewhere."""
    return run / Manifest.read(run).data


def erase_from_run(folder: Path, user: str) -> Iterator[Erased]:
    """Erases the user from a run's own files. Its prepared data and exports are left to others."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(locked(folder / lease.LOCK, wait=False))
        except BlockingIOError as error:
            raise RecPilotError(f"{folder} is being trained. Erase the user afterwards.") from error
        lists = (own / ITEMS for own in (folder / "export", folder / FINAL, data_of(folder)))
        items = [*set[str]().union(*(read_json(x) for x in lists if x.exists()))]
        starts = (own / INITIAL_WEIGHTS_FILE for own in (folder, folder / REFIT))
        for file in (*(folder / RECORDS).glob("*.safetensors"), *filter(Path.exists, starts)):
            yield file, _HASHES, _erase_hashes(file, user, items)
        if (page := folder / "summary.html").exists():
            yield page, "mentions", _erase_from_page(page, user)
        log = folder / "demo_shop" / LOG
        if log.exists() and (dataset := store.Dataset(data_of(folder))).made_up:
            source, manifest = demo_source(log.parent), dataset.local / store.MANIFEST
            is_current = source.digest(dataset.config) == dataset.source
            yield log, "events", erase_rows(log, user)
            if is_current:  # The run must still find that its data is of this log.
                digest = source.digest(dataset.config)
                write_json(manifest, read_json(manifest) | {"source": digest})


def _erase_hashes(file: Path, user: str, items: Sequence[str]) -> int:
    arrays = load_arrays(file)
    name = "purchases" if "purchases" in arrays else "learnt"
    stored = arrays.get(name, np.zeros(0, np.uint64))
    if erased := len(stored) - len(others := without_user(stored, user, items)):
        with replacing(file) as draft:
            save_arrays(draft, arrays | {name: others})
    return erased


def _erase_from_page(page: Path, user: str) -> int:
    """Removes the user's card among the sample users, and any warning's mention of their id."""
    name, quoted = (re.escape(markupsafe.escape(text)) for text in (user, repr(user)))
    card = rf'<section class="card">\s*<h3>User {name}</h3>.*?</section>\n?'
    text, cards = re.subn(card, "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    text, mentions = re.subn(rf"(?<= as ){quoted}|(?<= does of ){quoted}", "an erased id", text)
    if cards or mentions:
        write_text(page, text)
    return cards + mentions
