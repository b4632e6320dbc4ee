"""Reads and writes an exported model: its config, weights, and JAX programs built from them."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Set
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
import pydantic
import safetensors.numpy

from recpilot_jax.catalogue.attribute_codes import AttributeCodes
from recpilot_jax.catalogue.reduced_vectors import Projection
from recpilot_jax.catalogue.text import Description, Pieces, TextModel
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.kernels.shards import Shards
from recpilot_jax.model.card import Card
from recpilot_jax.model.forgotten import FORGOTTEN, read_forgotten, write_forgotten
from recpilot_jax.model.stock import Stock
from recpilot_jax.policy.steering import REWARD_VALUES, RewardValues, wide_table
from recpilot_jax.storage.files import (
    local_copy,
    read_json,
    read_manifest,
    replacing,
    require_replaceable,
    whole,
    write_json,
)
from recpilot_jax.storage.paths import Location, locate

if TYPE_CHECKING:
    from recpilot_jax.policy.networks.base import Network

VERSION = 3
CARD, ITEMS, WEIGHTS = "config.json", "items.json", "weights.safetensors"
ARTEFACTS = {1: "explore-1.jaxexport", 4: "explore-4.jaxexport", 16: "explore.jaxexport"}
"""Maps a batch size to the file of the exported program that samples sessions at that size."""
HEAD = "head.jaxexport"
"""The file of the exported program that encodes histories to score items for purchase."""
PIECES, PIECE_VECTORS = "pieces.model", "pieces.safetensors"
ADDED, NUMBERS, STOCK = "added.json", "numbers.json", "stock.json"
LEARNT = "learnt.safetensors"
"""The file of hashed training purchases, which only exports of an earlier release contain."""
RELATED, VECTORS = "related.safetensors", "vectors.safetensors"
FILES = {CARD, ITEMS, WEIGHTS, *ARTEFACTS.values(), HEAD, PIECES, PIECE_VECTORS, ADDED, NUMBERS}
FILES |= {STOCK, LEARNT, RELATED, VECTORS, FORGOTTEN}
TABLE = "token_embedder/embedding"
VALUES, SCORES, SCALES = (f"{REWARD_VALUES}/{name}" for name in RewardValues._fields)
RawVectors = Mapping[str, np.ndarray]
"""Items' pretrained vectors by id, as a catalogue or a text model gave them."""


class Model(NamedTuple):
    """Everything in an exported model's folder except its serialised `jax.export` programs."""

    card: Card
    item_ids: list[str]
    """The ids of the items that have an embedding, and then of those too rare to have one."""
    weights: dict[str, np.ndarray]
    text: TextModel | None = None
    added: Mapping[str, Description] = {}
    """The catalogue text of each item that the `add_items` command added after training, by id."""
    stock: Stock = Stock()
    related: dict[str, np.ndarray] | None = None
    """The items' text tokens, joint purchases and totals, which `ItemTables` reads."""
    projection: Projection | None = None
    """The reduction of pretrained item vectors to those that the counts hold, if there are any."""
    added_vectors: Mapping[str, np.ndarray] = {}
    """The pretrained vectors of the `added` items."""
    forgotten: Mapping[str, Set[str]] = {}
    """The keyed hashes of the users whom updates leave out."""


class Bundle:
    """An exported model, read from its folder into memory, with its weights on the device."""

    def __init__(self, folder: str | Location) -> None:
        with whole(folder := locate(folder)) as source:
            model = _read_model(source)
            stored = (source / name for name in (*ARTEFACTS.values(), HEAD))
            self.artefacts = {path.name: path.read_bytes() for path in stored if path.exists()}
            """The serialised `jax.export` programs of the exported model, by file name."""
            digest = hashlib.sha256((source / CARD).read_bytes())
        digest.update((json.dumps(model.item_ids) + "\n".join(model.stock.barred)).encode())
        for name, values in sorted(model.weights.items()):
            digest.update(values.data)
            message = f"The export in {folder} is damaged: {name} is not all finite numbers."
            require(np.isfinite(values).all(), message)
        self.digest = digest.hexdigest()[:16]
        """A hash of the config, item ids and weights, which identifies the model in any folder."""
        self.folder, self.card, self.item_ids = folder, model.card, model.item_ids
        self.stock, self.related = model.stock, model.related
        self.weights: dict[str, jax.Array] = jax.device_put(model.weights)
        self.table = self.weights[TABLE]
        """The item embeddings used for ranking, plus any columns for custom GRPO rewards."""
        if model.card.rewards:
            rewards = RewardValues(*(self.weights[name] for name in (VALUES, SCORES, SCALES)))
            self.table = wide_table(self.table, rewards, Shards(), model.card.policy.arithmetic)


def require_room(folder: Location) -> None:
    require_replaceable(folder, FILES, WEIGHTS, "export")


def write_bundle(folder: Location, model: Model, network: "type[Network] | None" = None) -> None:
    """Writes an exported model to `folder`. `network` is the class of a custom network, if any."""
    from recpilot_jax.model import artefact

    require_room(folder)
    with replacing(folder, CARD) as draft:
        draft.mkdir()
        write_json(draft / CARD, {"version": VERSION, **dataclasses.asdict(model.card)})
        write_json(draft / ITEMS, model.item_ids)
        save_arrays(draft / WEIGHTS, model.weights)
        for rows, name in ARTEFACTS.items() if model.card.policy.traits.decoder else ():
            exported = artefact.build(model.card, len(model.item_ids), rows, network=network)
            (draft / name).write_bytes(exported.serialize())
        if model.card.candidates.scoring == "intent":
            exported = artefact.build_head(model.card, len(model.item_ids), network=network)
            (draft / HEAD).write_bytes(exported.serialize())
        if model.added:
            write_json(draft / ADDED, model.added)
        if model.stock != Stock():
            write_json(draft / STOCK, dataclasses.asdict(model.stock))
        write_forgotten(draft, model.forgotten)
        if model.related:
            save_arrays(draft / RELATED, model.related)
        if projection := model.projection:
            own = [model.added_vectors.get(item, 0 * projection.mean) for item in model.added]
            added = np.reshape(own, (len(own), len(projection.mean))).astype(np.float32)
            save_arrays(draft / VECTORS, projection._asdict() | {"added": added})
        if text := model.text:
            if text.numbers.columns:
                write_json(draft / NUMBERS, dataclasses.asdict(text.numbers))
            (draft / PIECES).write_bytes(text.pieces.model)
            save_arrays(
                draft / PIECE_VECTORS, {"weights": text.pieces.weights, "vectors": text.vectors}
            )


def save_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Saves arrays as safetensors, made row-major first since that library assumes they are."""
    path.write_bytes(safetensors.numpy.save(jax.tree.map(np.ascontiguousarray, arrays)))


def load_arrays(path: Location) -> dict[str, np.ndarray]:
    with local_copy(path) as file:
        return safetensors.numpy.load_file(file)


def read_model(folder: Location) -> Model:
    with whole(folder) as source:
        return _read_model(source)


def _read_model(folder: Location) -> Model:
    manifest, text = read_manifest(folder / CARD, VERSION, "an exported model"), None
    try:
        card = Card.from_stored(manifest)
        weights = load_arrays(folder / WEIGHTS)
        item_ids = read_json(folder / ITEMS)
        stored = (folder / STOCK).read_bytes() if (folder / STOCK).exists() else "{}"
        stock = pydantic.TypeAdapter(Stock).validate_json(stored)
        related = load_arrays(folder / RELATED) if (folder / RELATED).exists() else None
        projection = None
        if card.counts and card.counts.vector_width:
            projection = Projection(
                *map(load_arrays(folder / VECTORS).__getitem__, Projection._fields)
            )
        if (folder / PIECES).exists():
            arrays = load_arrays(folder / PIECE_VECTORS)
            pieces = Pieces((folder / PIECES).read_bytes(), arrays["weights"])
            text = TextModel(pieces, arrays["vectors"])
            if (folder / NUMBERS).exists():
                numbers = (folder / NUMBERS).read_bytes()
                text = text._replace(
                    numbers=pydantic.TypeAdapter(AttributeCodes).validate_json(numbers)
                )
            text.rows([""])
    except (ValueError, KeyError, RuntimeError, safetensors.SafetensorError, OSError) as error:
        raise RecPilotError(f"The export in {folder} is damaged: {error}") from error
    require(
        len(item_ids) >= card.num_items,
        f"{folder / ITEMS} has {len(item_ids)} ids, and the model has {card.num_items} items.",
    )
    added, vectors = read_added(folder), read_added_vectors(folder)
    model = Model(card, item_ids, weights, text, added, stock, related, projection, vectors)
    return model._replace(forgotten=read_forgotten(folder))


def read_added(folder: Location) -> dict[str, Description]:
    try:
        with whole(folder) as source:
            added = (source / ADDED).read_bytes()
        return pydantic.TypeAdapter(dict[str, Description]).validate_json(added)
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise RecPilotError(f"{folder / ADDED} is damaged: it must map ids to texts.") from error


def read_added_vectors(folder: Location) -> dict[str, np.ndarray]:
    """Reads the pretrained vectors of the items that `add_items` gave to an export, if any."""
    if not (added := read_added(folder)):
        return {}
    with whole(folder) as source:
        if not (source / VECTORS).exists():
            return {}
        return dict(zip(added, load_arrays(source / VECTORS)["added"], strict=False))
