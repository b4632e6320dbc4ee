"""Downloads SmolLM2, converts it once, and becomes a llama-server for chat and embeddings."""

import argparse
import os
import shutil
from pathlib import Path

from gguf_file import convert
from huggingface_hub import snapshot_download

from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.errors import RecPilotError
from recpilot_jax.storage.caches import cache_folder
from recpilot_jax.storage.files import replacing


@errors_as_messages()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="360M", choices=["135M", "360M", "1.7B"])
    parser.add_argument("--port", default="8080")
    parser.add_argument("--context", type=int, default=4096, help="tokens of a call, up to 8192")
    flags = parser.parse_args()
    if not (server := shutil.which("llama-server")):
        raise RecPilotError("llama-server is not on the PATH. It is a part of llama.cpp.")
    name = f"SmolLM2-{flags.size}-Instruct"
    if not (model := cache_folder() / f"{name}.gguf").exists():
        files = ["*.json", "model.safetensors"]
        checkpoint = snapshot_download(f"HuggingFaceTB/{name}", allow_patterns=files)
        with replacing(model) as draft:
            convert(Path(checkpoint), draft)
    # Each kind of prompt keeps a slot of its own, with its examples already read.
    slots = "--parallel", "5", "--ctx-size", str(5 * flags.context), "--cache-ram", "1024"
    routes = "--embeddings", "--pooling", "mean", "--no-webui", "--offline"
    address = "--host", "127.0.0.1", "--port", flags.port
    os.execv(server, [server, "--model", model, "--alias", name, *slots, *routes, *address])


if __name__ == "__main__":
    main()
