import pytest

from recpilot_jax import train
from recpilot_jax.data.demo_shop import write_demo_shop
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.setup import run_data
from tests.appliance_shop import write_appliance_shop
from tests.fixtures import contents


@pytest.mark.usefixtures("stand_in_network")
def test_a_run_resumes_on_the_demo_shop_of_the_release_that_began_it(
    tiny_flags, shop, tmp_path, monkeypatch
):
    flags = [tiny_flags[0], f"--run_dir={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(run_data, "write_demo_shop", lambda x: write_appliance_shop(x, shoppers=60))
        train.main([*flags, "--gin.GRPO_STEPS=0"])
    data = contents(tmp_path / "data")
    train.main([*flags, "--gin.GRPO_STEPS=2"])
    assert load_run(tmp_path).trained().progress.steps["grpo"] == 2
    assert contents(tmp_path / "data") == data
    assert contents(tmp_path / "demo_shop") == contents(shop.log.parent)


def test_files_that_no_run_was_made_from_are_not_taken_for_the_demo(tmp_path):
    write_appliance_shop(tmp_path / "run/demo_shop", shoppers=5)
    found = run_data._demo_shop(tmp_path / "run", tmp_path / "copy")
    assert found.log.read_bytes() == write_demo_shop(tmp_path / "fresh").log.read_bytes()
