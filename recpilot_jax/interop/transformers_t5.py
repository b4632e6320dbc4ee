"""Converts an exported plain-T5 model to a Hugging Face T5 folder and back, without torch."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import safetensors.flax
import safetensors.numpy
from flax import traverse_util

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.interop import transformers_names as names
from recpilot_jax.interop.paper_network import read_plain_t5
from recpilot_jax.interop.vocabulary import MARKERS, from_words
from recpilot_jax.model import bundle
from recpilot_jax.model.card import Card
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import BOS, EOS, PAD, UNKNOWN
from recpilot_jax.storage.files import read_json, write_json
from recpilot_jax.storage.paths import Location


def write(model: Location, out: Path) -> None:
    """Writes the exported model in `model` as a T5 folder that transformers can load."""
    card, words, weights = read_plain_t5(model)
    config = names.t5_config(card.policy, len(words)) | {
        "architectures": ["T5ForConditionalGeneration"],
        # transformers keeps keys that it does not know, so this outlasts `save_pretrained`.
        "recpilot": {"version": bundle.VERSION, **dataclasses.asdict(card)},
    }
    generation = {name: value for name, value in names.FIXED.items() if name.endswith("_id")} | {
        "do_sample": True,
        "top_k": 0,
        "top_p": card.candidates.top_p,
        "temperature": card.candidates.temperature,
        "max_new_tokens": card.policy.session_length,
        # Training masks these, so their logits mean nothing.
        "suppress_tokens": [PAD, UNKNOWN, BOS],
    }
    vocabulary = {word: token for token, word in enumerate(words)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": MARKERS[UNKNOWN]},
    }
    special = {"pad": PAD, "eos": EOS, "unk": UNKNOWN, "bos": BOS}
    tokenizer_config = {f"{name}_token": MARKERS[token] for name, token in special.items()} | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": card.policy.history_length,
        "truncation_side": "left",
    }
    write_json(out / "config.json", config)
    write_json(out / "generation_config.json", generation)
    write_json(out / "tokenizer.json", tokenizer)
    write_json(out / "tokenizer_config.json", tokenizer_config)
    tensors = safetensors.numpy.save(names.to_theirs(card.policy, weights), {"format": "pt"})
    (out / "model.safetensors").write_bytes(tensors)


def read(folder: Path, out: Path) -> None:
    """Converts a Hugging Face transformers T5 folder into an exported RecPilot model in `out`."""
    for name in ("config.json", "tokenizer.json"):
        require((folder / name).is_file(), f"{folder} has no {name}, which a T5 folder needs.")
    try:
        config = read_json(folder / "config.json")
        for name, value in names.FIXED.items():
            found = config.get(name, None if name == "model_type" else value)
            require(found == value, f"{folder} has {name} = {found!r}; our network's is {value!r}.")
        vocabulary = read_json(folder / "tokenizer.json")["model"]["vocab"]
        require(isinstance(vocabulary, dict), f"{folder} has a vocabulary of text, not of items.")
        actions, item_ids = from_words(sorted(vocabulary, key=vocabulary.get))
        card = _card(config, actions, len(item_ids))
        weights = _weights(folder, card)
    except (KeyError, TypeError, pydantic.ValidationError, safetensors.SafetensorError) as error:
        raise RecPilotError(f"The T5 in {folder} is damaged or incomplete: {error}") from error
    bundle.write_bundle(out, bundle.Model(card, item_ids, weights))


def _card(config: dict[str, Any], actions: tuple[str, ...], items: int) -> Card:
    """Builds a model's settings from a T5's `config.json`, with `models/paper.gin` as defaults."""
    defaults = {
        "version": bundle.VERSION,
        "policy": {"history_length": 128, "dropout": 0.1, "grammar": False},
        "candidates": CandidateConfig(scoring="trajectory"),
        "data": DataConfig(actions),
        "format": LogFormat(),
        "opens_with_purchase": True,
        "seed": 0,
        "made_up_data": False,
    }
    fields = defaults | config.get("recpilot", {})
    require(
        fields["version"] in range(1, bundle.VERSION + 1),
        f"Unknown format version {fields['version']}.",
    )
    fields["policy"] |= {"network": "paper"} | {
        ours: config[theirs] for ours, theirs in names.SIZES.items()
    }
    fields |= {"stage": "imported", "step": 0, "validation_ndcg": None}
    return Card.from_stored(fields | {"actions": actions, "num_items": items})


def _weights(folder: Path, card: Card) -> dict[str, np.ndarray]:
    files = sorted(folder.glob("*.safetensors"))
    require(bool(files), f"{folder} has no .safetensors file. Pickled weights are not read.")
    theirs = {name: x for file in files for name, x in safetensors.flax.load_file(file).items()}
    require(
        np.array_equal(
            theirs.get("lm_head.weight", theirs["shared.weight"]), theirs["shared.weight"]
        ),
        f"{folder} has an output layer of its own, and our network's is tied to the table.",
    )
    spec = PolicySpec(card.policy, card.tokens, card.opens_with_purchase)
    shapes = traverse_util.flatten_dict(spec.shapes(), sep="/")
    weights = {}
    for ours, name in names.weight_names(card.policy).items():
        weights[ours] = names.transposed(ours, theirs[name])
        require(
            weights[ours].shape == shapes[ours].shape,
            f"{name} has the shape {theirs[name].shape}, which fits neither the config nor the "
            f"{card.tokens.size:,} words of the vocabulary.",
        )
    return weights
