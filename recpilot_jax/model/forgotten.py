"""An export's list of forgotten users, as keyed hashes of their ids, which updates leave out.

The key is kept apart from the export, so whoever has only the export cannot test an id.
"""

import collections
import contextlib
import hmac
import os
import secrets
from collections.abc import Iterable, Mapping, Set
from pathlib import Path

import platformdirs

from recpilot_jax.errors import require
from recpilot_jax.storage.file_lock import locked
from recpilot_jax.storage.files import read_manifest, replacing, write_json
from recpilot_jax.storage.paths import Location, resolved
from recpilot_jax.storage.sqlite import PRIVATE

VERSION = 1
FORGOTTEN, KEY_VARIABLE = "forgotten.json", "RECPILOT_FORGET_KEY"
Forgotten = Mapping[str, Set[str]]
"""The hashes of forgotten users' ids, under the name of the key that made them."""


def keyed_hash(key: str, text: str) -> str:
    return hmac.digest(key.encode(), text.encode(), "sha256").hex()[:32]


def key_file() -> Path:
    return platformdirs.user_config_path("recpilot-jax") / "forget.key"


def _keys() -> dict[str, str]:
    """Returns the variable's key and the file's, as far as they exist, by their names."""
    found = os.environ.get(KEY_VARIABLE, ""), key_file().read_text() if key_file().exists() else ""
    return {keyed_hash(key, ""): key for key in map(str.strip, found) if key}


def listing(user: str) -> Forgotten:
    """Returns a list that holds one user. If there is no key yet, this makes one."""
    if not _keys():
        key_file().parent.mkdir(parents=True, exist_ok=True)
        with locked(key_file().with_suffix(".lock"), wait=True):
            if not _keys():
                with replacing(key_file()) as draft:
                    draft.touch(PRIVATE)
                    draft.write_text(secrets.token_hex(32) + "\n")
    name, key = next(iter(_keys().items()))
    return {name: {keyed_hash(key, user)}}


def forgotten_among(forgotten: Forgotten, users: Iterable[str]) -> list[str]:
    """Returns those of the `users` who are on the list, and refuses a list whose key is missing."""
    keys = _keys() if forgotten else {}
    require(
        forgotten.keys() <= keys.keys(),
        "The model lists forgotten users, and the key of that list is missing. Set "
        f"{KEY_VARIABLE} to the key that `forget` used, or copy {key_file()} from where it ran.",
    )
    lists = [(keys[name], hashes) for name, hashes in forgotten.items()]
    return [x for x in users if any(keyed_hash(key, x) in hashes for key, hashes in lists)]


def united(*lists: Forgotten) -> Forgotten:
    found = collections.defaultdict[str, set[str]](set)
    for name, hashes in (pair for own in lists for pair in own.items()):
        found[name].update(hashes)
    return dict(found)


def read_forgotten(*exports: Location) -> Forgotten:
    """Returns the users who are on the list of any of these folders."""
    files = (folder / FORGOTTEN for folder in exports if (folder / FORGOTTEN).exists())
    return united(*(read_manifest(file, VERSION, "an export")["users"] for file in files))


def changing_list(export: Location) -> contextlib.AbstractContextManager[None]:
    """Makes `forget` and `update` take turns at a local export, so that no change is undone."""
    if not isinstance(export := resolved(export), Path):
        return contextlib.nullcontext()
    return locked(export.with_name(f".{export.name}.list.lock"), wait=True)


def write_forgotten(export: Path, forgotten: Forgotten) -> None:
    if forgotten:
        users = {name: sorted(hashes) for name, hashes in forgotten.items()}
        write_json(export / FORGOTTEN, {"version": VERSION, "users": users})
