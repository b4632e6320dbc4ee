from pathlib import Path

import pytest

from tests.release import surface

RELEASED = set((Path(__file__).parent / "v1/surface.txt").read_text().splitlines())


@pytest.fixture(scope="module")
def current(finished_run, shop, tmp_path_factory):
    return set(surface.describe(finished_run, shop.catalogue, tmp_path_factory.mktemp("surface")))


def test_every_released_name_flag_setting_and_route_is_still_there(current):
    assert len(RELEASED) > 1000
    assert not {line for line in RELEASED - current if surface.NEEDS not in line}


def test_nothing_released_has_a_new_required_argument(current):
    demands = [line for line in current - RELEASED if surface.NEEDS in line]
    owners = {line: line.partition(surface.NEEDS)[0].removesuffix("[]") for line in demands}
    assert not [line for line, owner in owners.items() if owner in RELEASED]
