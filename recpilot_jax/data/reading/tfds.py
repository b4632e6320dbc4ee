"""Reads a built TFDS dataset without TensorFlow, by converting it to JSON lines."""

import json
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.storage.paths import Location, locate

tfds = import_extra("tensorflow_datasets", "tfds")


def write_json_lines(name: str, path: Path) -> None:
    """Writes all splits of a dataset to `path`. `name` is a folder, or a name in TFDS_DATA_DIR."""
    try:
        if locate(name).is_dir():
            builder = tfds.builder_from_directory(name)
        else:
            builder = tfds.core.read_only_builder.builder_from_files(
                name, data_dir=os.environ.get("TFDS_DATA_DIR")
            )
    except (OSError, ValueError, tfds.core.registered.DatasetNotFoundError) as error:
        raise RecPilotError(
            f"There is no built TFDS dataset {name!r}. Give its folder (the one that holds "
            "dataset_info.json), or its name and TFDS_DATA_DIR. Nothing is downloaded."
        ) from error
    with path.open("w", encoding="utf-8") as file:
        try:
            for split in builder.info.splits:
                file.writelines(json.dumps(_plain(x)) + "\n" for x in _examples(builder, split))
        except RecPilotError:
            raise
        except Exception as error:  # Each file format and feature has errors of its own.
            raise RecPilotError(f"Cannot read the TFDS dataset {name!r}: {error}") from error
    require(path.stat().st_size > 0, f"The TFDS dataset {name!r} is empty.")


def _examples(builder: Any, split: str) -> Iterator[dict[str, Any]]:
    info, read = builder.info.splits[split], 0
    if builder.info.file_format == tfds.core.FileFormat.TFRECORD:
        records = (record for path in info.filepaths for record in _tfrecords(locate(path)))
        examples = map(builder.info.features.deserialize_example_np, records)
    else:
        examples = builder.as_data_source(split)
    for example in examples:
        read += 1
        yield example
    require(
        read == info.num_examples,
        f"The split {split!r} of {builder.name} lists {info.num_examples:,} examples, and its "
        f"files hold {read:,}. Build it again.",
    )


def _tfrecords(path: Location) -> Iterator[bytes]:
    """Yields the records of a TFRecord file, which TFDS itself reads only through TensorFlow.

    Each record is a length, a checksum, the bytes and another checksum.
    """
    with path.open("rb") as file:
        while head := file.read(12):
            (length,) = struct.unpack_from("<Q", head)
            record = file.read(length + 4)
            require(len(record) == length + 4, f"{path} is cut short.")
            yield record[:-4]


def _plain(value: Any, *, top: bool = True) -> Any:
    """Converts an example to JSON values, turning TFDS's dict of lists into a list of events."""
    if isinstance(value, dict):
        fields = {name: _plain(field, top=False) for name, field in value.items()}
        if top or not all(isinstance(field, list) for field in fields.values()):
            return fields
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [_plain(element, top=False) for element in value]
    return value.decode() if isinstance(value, bytes) else value
