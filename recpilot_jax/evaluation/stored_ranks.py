"""Stores the rank that the model and each baseline gave each test purchase, to compare runs."""

import hashlib
import json
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from recpilot_jax.errors import RecPilotError, require_version
from recpilot_jax.evaluation.metrics import PerPurchase, PerUser, accuracy
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location

VERSION = 1
RANKS_FILE = "test_ranks.safetensors"
RESULTS_VERSION = 1
"""The format version of a run's `results.json`."""


class StoredRanks(NamedTuple):
    """The rank of every test purchase in the recommendations of the model and of each baseline."""

    test_digest: bytes
    """A hash of the test's user and item ids. Two runs share a test set if theirs are equal."""
    depth: int
    """The length of the ranked lists, which is the largest k at which metrics can be computed."""
    user: PerPurchase
    ranks: dict[str, PerPurchase]

    @staticmethod
    def of(test: HeldOut, ranks: dict[str, PerPurchase], depth: int) -> "StoredRanks":
        dataset = test.dataset
        users = dataset.user[test.sessions][test.rows].tolist()
        pairs = zip(users, test.items.tolist(), strict=True)
        named = sorted((dataset.user_ids[user], dataset.item_ids[item]) for user, item in pairs)
        digest = hashlib.sha256(json.dumps(named).encode()).digest()
        return StoredRanks(digest, depth, test.rows.astype(np.int32), ranks)

    def score(self, method: str, k: int) -> dict[str, PerUser]:
        return accuracy(self.user, self.ranks[method], [k])

    def write(self, path: Location) -> None:
        arrays = {
            "version": np.array([VERSION]),
            "test_digest": np.frombuffer(self.test_digest, np.uint8),
            "depth": np.array([self.depth]),
            "user": self.user,
        }
        with replacing(path) as draft:
            ranks = {f"ranks/{method}": own for method, own in self.ranks.items()}
            draft.write_bytes(safetensors.numpy.save(arrays | ranks))

    @staticmethod
    def read(path: Location) -> "StoredRanks":
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
            (version,) = arrays.pop("version")
        except (safetensors.SafetensorError, KeyError) as error:
            raise RecPilotError(f"{path} is damaged: {error}") from error
        require_version(path, version, VERSION)
        digest, (depth,), user = map(arrays.pop, ("test_digest", "depth", "user"))
        ranks = {name.removeprefix("ranks/"): own for name, own in arrays.items()}
        return StoredRanks(digest.tobytes(), int(depth), user, ranks)
