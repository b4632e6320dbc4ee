"""Converts a plain-T5 model to T5X, or to and from transformers, or prepared data to TFDS."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("convert")

from pathlib import Path

from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.gin_flags import gin_settings, parse_with_gin_flags
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import require
from recpilot_jax.interop import t5x_checkpoint, transformers_t5
from recpilot_jax.storage.drafts import is_draft
from recpilot_jax.storage.files import names_in, replacing
from recpilot_jax.storage.paths import locate


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("convert", __doc__)
    parser.add_argument("--to", required=True, choices=("t5x", "transformers", "recpilot", "tfds"))
    Flags(parser).path("--out", "DIR", "new or empty")
    add = Flags(parser.add_mutually_exclusive_group(required=True))
    add("--model", "MODEL", "an export; for --to recpilot, a transformers T5 folder", type=locate)
    add("--data", "DIR", "prepared data; gin shapes its examples", type=locate)
    flags = parse_with_gin_flags(parser, argv)
    needed = "data" if flags.to == "tfds" else "model"
    require(getattr(flags, needed) is not None, f"--to {flags.to} takes --{needed}.")
    require(flags.to == "tfds" or not (flags.gin_file or flags.bindings), "Gin is for --to tfds.")
    for path in (flags.out, *[flags.model] * (flags.to == "recpilot")):
        require(
            isinstance(path, Path),
            f"`convert` reads only exports and prepared data from a bucket, and writes to none. "
            f"Name a local folder in place of {path}, and copy it with `gcloud storage cp`.",
        )
    require(
        not flags.out.is_file() and all(map(is_draft, names_in(flags.out))),
        f"{flags.out} is in use. Name a new or empty folder for --out.",
    )

    with replacing(flags.out) as draft:
        draft.mkdir()
        if flags.to == "tfds":
            from recpilot_jax.interop.tfds_dataset import write_dataset

            config = gin_settings(flags, "sl.gin").config()
            write_dataset(Dataset(flags.data), config.policy, config.sl.browsing_sessions, draft)
        elif flags.to == "t5x":
            t5x_checkpoint.write(flags.model, draft)
        elif flags.to == "transformers":
            transformers_t5.write(flags.model, draft)
        else:
            transformers_t5.read(flags.model, draft)
    print(f"Wrote {flags.out}")
