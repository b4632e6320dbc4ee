"""A pretrained sentence encoder, from a folder or the Hugging Face hub, that runs on the CPU."""

import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import Float, Int

from recpilot_jax.data.bert import Bert, States
from recpilot_jax.errors import RecPilotError
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.storage.files import read_json

TOKENIZER, POOLING, ONNX = "tokenizer.json", "1_Pooling/config.json", "onnx/model.onnx"
BERT_FILES = CONFIG, WEIGHTS = "config.json", "model.safetensors"
LONGEST = 128
"""A text is truncated to this many tokens."""
TOKENS_IN_A_BATCH = 512


def model_files(folder: Path) -> list[Path]:
    """Returns the files in a model's folder that its vectors depend on."""
    names = TOKENIZER, POOLING, *([ONNX] if (folder / ONNX).is_file() else BERT_FILES)
    return [folder / name for name in names if (folder / name).is_file()]


class TextModel:
    """Runs a sentence-transformers model from its ONNX file, or else from its BERT weights."""

    def __init__(self, name: str) -> None:
        hub, onnx, tokenizers = (
            import_extra(module, "embed")
            for module in ("huggingface_hub", "onnxruntime", "tokenizers")
        )
        self.name = name
        try:
            self._folder = folder = Path(name) if Path(name).is_dir() else _downloaded(hub, name)
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(LONGEST)
            self._tokenizer, self._states = tokenizer.compile(), _network(onnx, folder)
            pooling = read_json(folder / POOLING) if (folder / POOLING).is_file() else {}
            self._pooled_tokens = slice(1 if pooling.get("pooling_mode_cls_token") else None)
            self.encode(["A model that is no text encoder fails here."])
        except Exception as error:  # Each of the libraries has its own error types.
            raise RecPilotError(
                f"Cannot load {TOKENIZER} and the weights of {name}: {error!s:.300}\nName a "
                f"Hugging Face model or a folder that has {ONNX}, or a BERT's {WEIGHTS}, such "
                "as sentence-transformers/all-MiniLM-L6-v2."
            ) from error

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the model's files, which is the same under any name."""
        digest = hashlib.sha256()
        for path in model_files(self._folder):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def encode(self, texts: Sequence[str]) -> Float[np.ndarray, "texts D"]:
        """Returns each text's vector, of length 1."""
        tokens = [encoding.ids for encoding in self._tokenizer.encode_batch(list(texts))]
        order, batches = np.argsort(list(map(len, tokens))), []
        # The texts of a batch have the same number of tokens, so no work is spent on padding.
        for length, alike in itertools.groupby((tokens[row] for row in order), len):
            ids, size = np.array(list(alike), np.int64), TOKENS_IN_A_BATCH // max(length, 1)
            batches += [self._pooled(ids[at : at + size]) for at in range(0, len(ids), size)]
        vectors = np.concatenate(batches, dtype=np.float32)[np.argsort(order)]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def _pooled(self, ids: Int[np.ndarray, "B L"]) -> Float[np.ndarray, "B D"]:
        return self._states(ids)[:, self._pooled_tokens].mean(1)


def _downloaded(hub: Any, name: str) -> Path:
    """Returns a hub model's cached folder. Its safetensors are fetched only if it has no ONNX."""
    folder = Path(hub.snapshot_download(name, allow_patterns=[TOKENIZER, POOLING, ONNX]))
    if not (folder / ONNX).is_file():
        folder = Path(hub.snapshot_download(name, allow_patterns=list(BERT_FILES)))
    return folder


def _network(onnx: Any, folder: Path) -> Callable[[Int[np.ndarray, "B L"]], States]:
    if not (folder / ONNX).is_file():
        return Bert(read_json(folder / CONFIG), safetensors.numpy.load_file(folder / WEIGHTS))
    options = onnx.SessionOptions()
    # On a busy machine, threads that spin while they wait take the cores from those at work.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnx.InferenceSession(folder / ONNX, options)

    def states(ids: Int[np.ndarray, "B L"]) -> States:
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return session.run(None, {port.name: given[port.name] for port in session.get_inputs()})[0]

    return states
