"""TPU slices such as v5e:8x8, and their names in the Cloud TPU API and in GKE."""

import argparse
import dataclasses
import math
import re

FLAT_TOPOLOGIES = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
PARTS_OF_A_CUBE = ("2x2x1", "2x2x2", "2x2x4", "2x4x4")


@dataclasses.dataclass(frozen=True)
class Generation:
    api_name: str
    runtime: str
    gke_label: str
    cores_per_chip: int
    axes: int


GENERATIONS = {
    "v4": Generation("v4", "tpu-ubuntu2204-base", "tpu-v4-podslice", 2, 3),
    "v5e": Generation("v5litepod", "v2-alpha-tpuv5-lite", "tpu-v5-lite-podslice", 1, 2),
    "v5p": Generation("v5p", "v2-alpha-tpuv5", "tpu-v5p-slice", 2, 3),
    "v6e": Generation("v6e", "v2-alpha-tpuv6e", "tpu-v6e-slice", 1, 2),
}


@dataclasses.dataclass(frozen=True)
class Slice:
    generation: Generation
    topology: str

    @property
    def chips(self) -> int:
        return math.prod(map(int, self.topology.split("x")))

    @property
    def accelerator_type(self) -> str:
        return f"{self.generation.api_name}-{self.chips * self.generation.cores_per_chip}"


def add_slice_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tpu", type=_slice, required=True, metavar="KIND:TOPOLOGY", help="such as v5e:8x8"
    )


def _slice(text: str) -> Slice:
    name, _, topology = text.partition(":")
    if name not in GENERATIONS:
        raise argparse.ArgumentTypeError(
            f"expected one of {', '.join(GENERATIONS)} and a topology, as in v5e:8x8, not {text!r}"
        )
    generation = GENERATIONS[name]
    if generation.axes == 2:
        fits, shapes = topology in FLAT_TOPOLOGIES, ", ".join(FLAT_TOPOLOGIES)
    else:
        fits = topology in PARTS_OF_A_CUBE or _is_whole_cubes(topology)
        shapes = f"{', '.join(PARTS_OF_A_CUBE)}, or three multiples of 4, the smallest first"
    if not fits:
        raise argparse.ArgumentTypeError(f"{name} has no topology {topology!r}. It has {shapes}")
    return Slice(generation, topology)


def _is_whole_cubes(topology: str) -> bool:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2}", topology):
        return False
    sides = [int(side) for side in topology.split("x")]
    return sides == sorted(sides) and all(side % 4 == 0 for side in sides)
