"""Generates the recommendation record's JSON Schema. After a change, publish it again with:

python -m recpilot_jax.records.json_schema > recpilot_jax/serving/trajectory.schema.json
"""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from recpilot_jax.records.schema import FullRecord


def json_schema() -> dict[str, Any]:
    """Returns the JSON Schema of the recommendation records that a model writes."""
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **FullRecord.model_json_schema(mode="serialization"),
        "title": "RecPilot trajectory record",
    }


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
