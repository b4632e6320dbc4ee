"""`Run`, an immutable view of a run folder."""

import dataclasses
import functools
import math
from collections.abc import Mapping

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from recpilot_jax.catalogue.cooccurrence import covisitation_table
from recpilot_jax.catalogue.item_counts import ItemCounts
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.evaluation.count_fitting import NamedWeights
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.learner.checkpoints import Checkpoint, Checkpoints
from recpilot_jax.learner.mesh import make_mesh
from recpilot_jax.learner.network_trial import same_outputs, try_network
from recpilot_jax.learner.own_rewards import OwnRewards, RewardFunction
from recpilot_jax.policy.baskets import SteeredBy
from recpilot_jax.policy.networks.registry import named_network
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.manifest import Manifest
from recpilot_jax.run.rewards.user_rewards import load_rewards
from recpilot_jax.run.setup.catalogue_text import TextCache
from recpilot_jax.run.setup.count_weights import CountCache
from recpilot_jax.run.setup.kernel_choice import kept_kernels
from recpilot_jax.run.stopwatch import Stopwatch
from recpilot_jax.storage.paths import Location, locate, resolved


@dataclasses.dataclass(frozen=True)
class Run:
    """An open training run: its folder, config and data. It is frozen, so use `replace`."""

    folder: Location
    config: RunConfig
    dataset: Dataset
    init_from: str | None = None
    """The exported model that the run was warm-started from, as the user named it."""
    finished: bool = False
    """Whether the run folder already holds the results and the exported model for this config."""
    fingerprints: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """Outputs of the user's network and rewards on fixed inputs, to notice an edit on resuming."""
    steered_by: tuple[SteeredBy, ...] = ()
    """The custom rewards that GRPO steers the item logits by, as the export describes them."""
    attribute_values: int = 0
    """The number of embeddings of item attribute values in the run's initial weights."""
    count_weights: NamedWeights | None = None
    """The first weights of the counts. A run that began without those adds co-visits instead."""
    validates_sessions: bool = True
    """Whether GRPO's validation samples sessions. A run that began without that goes on so."""
    kernels: Kernels | None = None
    """The kernels' back ends. XLA's are used until they have been chosen for this machine."""
    reward_functions: Mapping[str, RewardFunction] = dataclasses.field(default_factory=dict)
    """The custom rewards that were passed as Python functions. Others are imported by name."""
    stopwatch: Stopwatch = dataclasses.field(default_factory=Stopwatch)
    text: TextCache = dataclasses.field(default_factory=TextCache)
    counts: CountCache = dataclasses.field(default_factory=CountCache)

    @functools.cached_property
    def spec(self) -> PolicySpec:
        spec = PolicySpec(
            self.config.policy,
            self.dataset.tokens,
            self.dataset.opens_with_purchase,
            # `evaluate` and `export` may have fewer devices than `train` had.
            item_shards=math.gcd(self.config.item_shards, jax.device_count()),
            features=len(self.dataset.format.features),
            attribute_values=self.attribute_values,
            own_network=named_network(self.config.policy.network),
        )
        return dataclasses.replace(spec, kernels=self.kernels or spec.kernels)

    @functools.cached_property
    def mesh(self) -> Mesh:
        return make_mesh(item_shards=self.spec.item_shards)

    @property
    def has_counts(self) -> bool:
        return self.config.asks_for_counts and self.count_weights is not None

    @property
    def counted(self) -> ItemCounts:
        """The counts of the training sessions."""
        return self.counts.of(self.dataset, self.config.policy.hyper)

    @functools.cached_property
    def covisits(self) -> Float[np.ndarray, "V 2K"]:
        """The co-visitation counts of the training sessions."""
        return covisitation_table(self.dataset)

    @functools.cached_property
    def own_rewards(self) -> OwnRewards | None:
        """The user's own rewards, loaded and checked."""
        if not (weights := self.config.grpo.own_rewards):
            return None
        return load_rewards(weights, self.dataset, self.spec, self.reward_functions)

    @property
    def checkpoints(self) -> Checkpoints:
        items = len(self.dataset.item_ids)
        return Checkpoints(self.folder / "checkpoints", self.spec, self.mesh, items)

    def trained(self) -> Checkpoint:
        """Restores the latest checkpoint, and refuses a run that has not validated any."""
        name = self.config.policy.network
        require(
            name not in self.fingerprints
            or same_outputs(self.fingerprints[name], try_network(self.spec)),
            f"The network {name} has been edited since {self.folder} was trained. Undo the edit.",
        )
        latest = self.checkpoints.latest()
        if latest is None or not latest.best:
            raise RecPilotError(
                f"{self.folder} has no validated checkpoint yet. Run `train` first."
            )
        return latest

    def write_manifest(self) -> None:
        data, folder = resolved(self.dataset.folder), resolved(self.folder)
        path = str(data.relative_to(folder) if data.is_relative_to(folder) else data)
        shared = {name: getattr(self, name) for name in _IN_MANIFEST}
        Manifest(path, self.dataset.fingerprint, **shared).write(self.folder)


_IN_MANIFEST = {field.name for field in dataclasses.fields(Manifest)} - {"data", "fingerprint"}


def load_run(folder: Location) -> Run:
    manifest = Manifest.read(folder)
    data = locate(manifest.data)
    dataset = Dataset(data if data.is_absolute() else folder / manifest.data)
    require(
        dataset.fingerprint == manifest.fingerprint,
        f"{dataset.folder} no longer holds the data that {folder} was trained on.",
    )
    shared = {name: getattr(manifest, name) for name in _IN_MANIFEST}
    return Run(folder, dataset=dataset, kernels=kept_kernels(folder, manifest.config), **shared)
