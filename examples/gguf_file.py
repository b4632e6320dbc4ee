"""Turns a SmolLM2 checkpoint into the 8-bit GGUF file that llama.cpp reads."""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  With it, NumPy can hold the checkpoint's bfloat16.
import numpy as np
from jaxtyping import Float
from safetensors import safe_open

EIGHT_BITS = gguf.GGMLQuantizationType.Q8_0


def convert(checkpoint: Path, out: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokeniser(writer, checkpoint)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(checkpoint / "model.safetensors", "numpy") as tensors:
        for theirs in tensors.offset_keys():
            weights, layer = tensors.get_tensor(theirs).astype(np.float32), theirs.split(".")[-2]
            name = names.get_name(theirs, try_suffixes=[".weight"])
            if layer in heads:
                weights = _interleaved(weights, heads[layer])
            if weights.ndim == 1:
                writer.add_tensor(name, weights)
            else:
                writer.add_tensor(name, gguf.quantize(weights, EIGHT_BITS), raw_dtype=EIGHT_BITS)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _interleaved(
    weights: Float[np.ndarray, "rows width"], heads: int
) -> Float[np.ndarray, "rows width"]:
    """Reorders a query or key matrix from transformers' rotary layout to llama.cpp's.

    transformers pairs a head's first half with its second, and llama.cpp pairs neighbours.
    """
    rows = np.arange(len(weights)).reshape(heads, 2, -1)
    return weights[np.stack([rows[:, 0], rows[:, 1]], axis=-1).ravel()]


def _add_tokeniser(writer: gguf.GGUFWriter, checkpoint: Path) -> None:
    tokeniser = json.loads((checkpoint / "tokenizer.json").read_bytes())
    ids, control = tokeniser["model"]["vocab"], {t["content"] for t in tokeniser["added_tokens"]}
    tokens, kinds = sorted(ids, key=ids.get), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in control else kinds.NORMAL for t in tokens])
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer, quiet=True)
    writer.add_add_bos_token(False)
