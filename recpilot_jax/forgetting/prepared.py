"""Erases a user from prepared data."""

import shutil
from pathlib import Path

import numpy as np

from recpilot_jax.data import store
from recpilot_jax.data.store import Dataset
from recpilot_jax.storage.files import read_json, replacing, write_json

_INDICES = {
    "step_session": "session",
    "click_session": "session",
    "step_known": "step",
    "session_start": "step",
    "user_start": "step",
    "session_first_click": "click",
}
"""The arrays whose values are indices of sessions, steps or clicks."""


def erase_from_prepared(folder: Path, user: str) -> int:
    """Rewrites the folder without the user's id and events, and returns the number of events.

    The user's number stays, with a blank id and no session, so every other user keeps their fold.
    The fingerprint stays too, so the runs that were trained on the folder still open.
    """
    dataset = Dataset(folder)
    if user not in dataset.user_ids:
        return 0
    number = dataset.user_ids.index(user)
    sessions = np.searchsorted(dataset.user, [number, number + 1])
    spans: dict[str, np.ndarray] = {"session": sessions, "user": np.zeros(2, int)}
    for name, view in (("step", dataset), ("click", dataset.in_order())):
        starts, ends = view.span(np.arange(*sessions))
        spans[name] = np.array([starts[0], ends[-1]])
    spans["step_known"] = np.searchsorted(dataset.timeline.known, spans["step"])
    spans["click_features"] = spans["click"] * len(dataset.format.features)
    with replacing(folder, store.MANIFEST) as draft:
        shutil.copytree(folder, draft, ignore=lambda *_: [f"{x}.npy" for x in store.ARRAYS])
        for name in store.ARRAYS | store.CLICKSTREAM_ARRAYS:
            if (path := folder / f"{name}.npy").exists():
                rows = slice(*spans.get(name, spans[name.partition("_")[0]]))
                values = np.delete(np.load(path, mmap_mode="r"), rows)
                if name in _INDICES:
                    first, end = spans[_INDICES[name]]
                    values[values >= end] -= end - first
                np.save(draft / path.name, np.asarray(values))
        write_json(draft / "users.json", ["" if x == user else x for x in dataset.user_ids])
        summary = read_json(folder / "summary.json")
        for warning in summary.get("warnings", ()):
            warning["problem"] = warning["problem"].replace(repr(user), "an erased id")
        write_json(draft / "summary.json", summary | {"erased": summary.get("erased", 0) + 1})
    return int(dataset.timeline.repeats[slice(*spans["step"])].sum())
