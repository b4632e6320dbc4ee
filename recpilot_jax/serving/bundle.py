"""The export folder. Its config, ids and weights last; its artefact can be rebuilt from them."""

import dataclasses
import logging
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pydantic
import safetensors.numpy

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.files import read_json, read_manifest, replacing, require_replaceable, write_json
from recpilot_jax.serving.card import Card

VERSION = 1
CARD, ITEMS, WEIGHTS = "config.json", "items.json", "weights.safetensors"
ARTEFACT = "explore.jaxexport"


class Bundle(NamedTuple):
    card: Card
    item_ids: list[str]
    """The vocabulary's, and then those of the rare items that a copy head can point at."""
    weights: dict[str, jax.Array]
    program: jax.stages.Compiled
    batch: int


def require_room(folder: Path) -> None:
    require_replaceable(folder, {CARD, ITEMS, WEIGHTS, ARTEFACT}, WEIGHTS, "export")


def write_bundle(folder: Path, card: Card, params: dict[str, Any], item_ids: list[str]) -> None:
    from recpilot_jax.serving import artefact

    require_room(folder)
    with replacing(folder) as draft:
        draft.mkdir()
        write_json(draft / CARD, {"version": VERSION, **dataclasses.asdict(card)})
        write_json(draft / ITEMS, item_ids)
        (draft / WEIGHTS).write_bytes(safetensors.numpy.save(artefact.flatten(params)))
        (draft / ARTEFACT).write_bytes(artefact.build(card).serialize())


def read_lasting_parts(folder: Path) -> tuple[Card, list[str], dict[str, np.ndarray]]:
    manifest = read_manifest(folder / CARD, VERSION, "an exported model")
    try:
        card = pydantic.TypeAdapter(Card).validate_python(manifest)
        weights = safetensors.numpy.load_file(folder / WEIGHTS)
        item_ids = read_json(folder / ITEMS)
    except (pydantic.ValidationError, safetensors.SafetensorError, OSError) as error:
        raise RecPilotError(f"The export in {folder} is damaged: {error}") from error
    require(
        len(item_ids) >= card.num_items,
        f"{folder / ITEMS} has {len(item_ids)} ids, and the model has {card.num_items} items.",
    )
    return card, item_ids, weights


def read_bundle(folder: Path) -> Bundle:
    card, item_ids, stored = read_lasting_parts(folder)
    weights = jax.device_put(stored)
    try:
        exported = jax.export.deserialize(bytearray((folder / ARTEFACT).read_bytes()))
        return Bundle(card, item_ids, weights, *_compile(exported, weights))
    except Exception as error:  # JAX names no one error for an artefact of another version.
        logging.getLogger(__name__).warning(
            "Cannot use %s (%.200s), so it is being rebuilt in memory.", folder / ARTEFACT, error
        )
    from recpilot_jax.serving import artefact

    try:
        return Bundle(card, item_ids, weights, *_compile(artefact.build(card), weights))
    except ValueError as error:
        raise RecPilotError(f"The weights in {folder} do not fit its {CARD}.") from error


def _compile(
    exported: jax.export.Exported, weights: dict[str, jax.Array]
) -> tuple[jax.stages.Compiled, int]:
    column = np.zeros(exported.in_avals[-2].shape, np.int32)
    return jax.jit(exported.call).lower(weights, (column,) * 4, np.uint32(0)).compile(), len(column)
