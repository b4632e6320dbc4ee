"""Finds a network's class from its name in `PolicyConfig.network`."""

import pkgutil
from typing import TYPE_CHECKING

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.errors.user_code import blaming
from recpilot_jax.policy.config import PolicyConfig

if TYPE_CHECKING:
    from recpilot_jax.policy.networks.base import Network

_CLASSES = {
    "causal": "causal.network:CausalNetwork",
    "copy": "copy.network:CopyNetwork",
    "paper": "paper:PaperNetwork",
    "sasrec": "sasrec:SasRec",
}


def built_in_network(name: str) -> "type[Network]":
    """Returns a built-in network's class. It imports no other code, so `name` may be untrusted."""
    require(
        name in _CLASSES,
        f"This needs the code of the network {name}, which an export never imports. Pass the "
        "class, as in `load(folder, network=MyNetwork)`, or export the run again.",
    )
    return pkgutil.resolve_name(f"{__package__}.{_CLASSES[name]}")


def named_network(name: str) -> "type[Network]":
    """Returns a built-in network, or imports the class that a user named as `module.Class`."""
    from recpilot_jax.policy.networks.base import Network

    if name.isidentifier() and name not in _CLASSES:
        raise RecPilotError(
            f"There is no network {name!r}. PolicyConfig.network is one of "
            f"{', '.join(_CLASSES)}, or a class of your own, named as module.Class."
        )
    with blaming(f"The network {name}, which is imported from the working folder or PYTHONPATH,"):
        found = built_in_network(name) if name in _CLASSES else pkgutil.resolve_name(name)
        is_network = isinstance(found, type) and issubclass(found, Network)
        require(is_network, "It must be a subclass of recpilot_jax.networks.Network.")
    return found


def default_network(from_single_examples: bool = False) -> str:
    """Names the default network: `copy` if the data is single examples, and not whole histories."""
    return "copy" if from_single_examples else PolicyConfig.network
