"""Whether two run folders hold the same run."""

import dataclasses

import jax
import numpy as np

from recpilot_jax.run.folder import load_run
from recpilot_jax.run.training.metric_log import read_metrics
from recpilot_jax.storage.files import read_json


def saved(folder):
    progress, *arrays = load_run(folder).trained()
    return dataclasses.asdict(progress), arrays


def untimed_metrics(folder):
    return [{k: v for k, v in r.items() if "second" not in k} for r in read_metrics(folder)]


def untimed(results):
    return results | {"throughput": results["throughput"]["parameters"]}


def assert_same_run(found, expected):
    jax.tree.map(np.testing.assert_array_equal, saved(found), saved(expected))
    assert untimed_metrics(found) == untimed_metrics(expected)
    results = [untimed(read_json(folder / "results.json")) for folder in (found, expected)]
    assert results[0] == results[1]
