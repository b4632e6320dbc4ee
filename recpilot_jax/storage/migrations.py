"""Migrations of older stored formats. Each function gives what the current release would store.

In version 1 of the run folder and the export, the booleans `causal` and `copy_head` chose the
network. A file of that version may also lack fields, which get the values that applied then.
"""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.errors import require
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.sqlite import move_database

Fields = Mapping[str, Any]

_LOG_FORMAT = {"leaves_out": (), "whole_visits": False, "own_offsets": False, "date": ""}
_DATA_CONFIG = {"split": "last_purchase"}
_STAGE = {"table_rate": 1.0, "table_decay": 0.0, "adam_b2": 0.999}
_ADDED_SETTINGS = (
    r", (negatives=2048|query_share=1\.0|item_width=None, attention='window', remat=False)(?=\))"
    r"|, (objective='grpo'|clip_high=None|kept_variety=0\.87)(?=,)"
)
"""The settings that a config's `repr` has gained, at their default values."""
_GRPO = {
    "distinct_weight": 0.0,
    "distinct_share": 0.83,
    "mean_length_weight": 0.0,
    "scales_advantages": True,
    "decoder_only": False,
    "own_weight": 1.0,
    "basket_weight": 0.0,
}


def log_format(stored: Fields) -> dict[str, Any]:
    """Adds the fields that an older release's stored `LogFormat` lacks."""
    return {**_LOG_FORMAT, **stored}


def data_config(stored: Fields) -> dict[str, Any]:
    """Adds the fields that an older release's stored `DataConfig` lacks."""
    return {**_DATA_CONFIG, **stored}


def policy_config(stored: Fields) -> dict[str, Any]:
    """Replaces an old `PolicyConfig`'s booleans `causal` and `copy_head` with a `network` name."""
    fields = dict(stored)
    causal, copy_head = (fields.pop(name, None) for name in ("causal", "copy_head"))
    if causal is None and copy_head is None:
        return fields
    return {"network": "paper" if copy_head is False else "causal" if causal else "copy"} | fields


def gin_bindings(stored: Fields) -> dict[str, Any]:
    """Replaces the old network booleans in a training run's saved gin bindings with `network`.

    Only a saved `config.gin` is changed. It is recognised by listing undocumented settings too.
    """
    if "PolicyConfig.item_dropout" not in stored or "PolicyConfig.copy_head" not in stored:
        return dict(stored)
    fields = dict(stored)
    flags = {name: fields.pop(f"PolicyConfig.{name}", None) for name in ("causal", "copy_head")}
    return {"PolicyConfig.network": policy_config(flags)["network"]} | fields


def export_card(stored: Fields) -> dict[str, Any]:
    """Brings an exported model's `config.json` from an older release to the current format."""
    parts = {"data": data_config, "format": log_format, "policy": policy_config}
    present = (name for name in parts if isinstance(stored.get(name), dict))
    return {**stored, **{name: parts[name](stored[name]) for name in present}}


def run_manifest(stored: Fields) -> dict[str, Any]:
    """Brings a `run.json` from an older release to the current format."""
    config = stored["config"]
    parts = {
        "data": data_config(config["data"]),
        "policy": policy_config(config["policy"]),
        "sl": _STAGE | {"query_share": 1.0} | config["sl"],
        "grpo": _GRPO | config["grpo"],
    }
    fingerprints = stored.get("reward_fingerprints", {})
    return {"fingerprints": fingerprints, **stored, "config": config | parts}


def refit_recipe(text: str) -> str:
    """Rewrites a training config's `repr` in its old form, to match the hash an old run stored.

    The hash is in `refit/plan.json`, the plan for retraining the model on all of the data.
    """
    text = re.sub(_ADDED_SETTINGS, "", text)
    now, then = (
        "grammar={}, network='causal', options={{}})",
        "copy_head=True, grammar={}, causal=True)",
    )
    for grammar in (True, False):
        text = text.replace(now.format(grammar), then.format(grammar))
    return text


def kept_by_a_run(stored: Fields) -> tuple[str, ...]:
    """Names the `LogFormat` fields whose defaults have changed since a training run was saved.

    A resumed run keeps its stored values of those, or it would read its log differently.
    """
    changed = "item", "time_zone", "rules", "catalogue_item", "catalogue_grouped"
    added = *_LOG_FORMAT, "fees", "item_name", "catalogue_variants"
    return () if stored.get("whole_visits") else (*changed, *added)


def run_results(stored: Fields) -> dict[str, Any]:
    """Adds the fields that printing a run's summary needs to an older release's `results.json`."""
    added: dict[str, Any] = {"why_last": "last" if stored.get("keeps") == "last" else None}
    if "paired" in stored and "protocol" not in stored:
        added |= {"protocol": {"k": 10}, "leads": {"ndcg@10": stored["paired"][0]}}
    return added | dict(stored)


def clickstream(timeline: Sequence[np.ndarray], no_hour: int) -> list[np.ndarray]:
    """Builds event columns (item, action, ...) for old prepared data that lacks the events' order.

    They come from `timeline`, which merges a session's repeated events. Its repeat counts are left
    out, since those include later events of the session.
    """
    item, action, _, day, session, _ = timeline
    once, hour = (np.broadcast_to(np.int32(x), len(item)) for x in (1, no_hour))
    return [item, action, once, day, session, hour, np.zeros((len(item), 0), np.float32)]


def move_memory(inside: Path, beside: Path) -> None:
    """Moves the database of shoppers' preferences from `inside` the reports' folder to `beside`.

    Its cache moves too. The reports' folder gets published, and the database is private.
    """
    require(
        not beside.exists(),
        f"{inside} would be published with the pages, and {beside} is taken. Move it away.",
    )
    for ending in (".cache", ""):  # The memory moves last, so that a retry finds it.
        move_database(Path(f"{inside}{ending}"), Path(f"{beside}{ending}"))


def reports_named_after(user: str, folder: Location) -> Iterator[str]:
    """Yields the stems of a user's report files that an older release named after the user's id."""
    start = re.sub(r"[^A-Za-z0-9_-]+", "_", user).strip("_-")[:60] or "shopper"
    for file in folder.glob(f"{start}-{'?' * 10}.json"):
        with contextlib.suppress(ValueError, AttributeError):  # It is some other file.
            if json.loads(file.read_bytes()).get("user") == user:
                yield file.stem
