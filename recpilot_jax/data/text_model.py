"""A pretrained sentence encoder, from a folder or the Hugging Face hub, that runs on the CPU."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from recpilot_jax.errors import RecPilotError
from recpilot_jax.errors.extras import import_extra

FILES = TOKENIZER, ONNX = "tokenizer.json", "onnx/model.onnx"
LONGEST = 128
"""A text is truncated to this many tokens."""
TOKENS_IN_A_BATCH = 1024


def model_files(folder: Path) -> list[Path]:
    """Returns the files in a model's folder that its vectors depend on."""
    return [folder / name for name in FILES if (folder / name).is_file()]


class TextModel:
    """Runs a sentence-transformers model as ONNX. It needs the `embed` extra."""

    def __init__(self, name: str) -> None:
        hub, onnx, tokenizers = (
            import_extra(module, "embed")
            for module in ("huggingface_hub", "onnxruntime", "tokenizers")
        )
        self.name, self._folder = name, Path(name)
        try:
            if not self._folder.is_dir():
                self._folder = Path(hub.snapshot_download(name, allow_patterns=list(FILES)))
            tokenizer = tokenizers.Tokenizer.from_file(str(self._folder / TOKENIZER))
            self._model = onnx.InferenceSession(self._folder / ONNX)
        except Exception as error:  # Each of the three libraries has its own error types.
            files = " and ".join(FILES)
            raise RecPilotError(f"Cannot load {files} of {name}: {error!s:.300}") from error
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(LONGEST)
        self._tokenizer = tokenizer.compile()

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
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        inputs = {port.name: given[port.name] for port in self._model.get_inputs()}
        return self._model.run(None, inputs)[0].mean(1)
