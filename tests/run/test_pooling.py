import json
import shutil

import pytest

import recpilot_jax
from recpilot_jax import compare, train
from tests.fixtures import refusal


def test_runs_that_differ_only_in_their_seed_share_a_row(
    tiny_flags, stand_in_run, tmp_path, capsys
):
    train.main([*tiny_flags, "--gin.SEED=1", f"--run_dir={tmp_path / 'second'}"])
    other = shutil.copytree(stand_in_run, tmp_path / "other")
    manifest = json.loads((other / "run.json").read_text())
    manifest["config"]["sl"]["learning_rate"] = 0.1
    (other / "run.json").write_text(json.dumps(manifest))
    runs = [stand_in_run, other, tmp_path / "second"]
    apart, pooled = (recpilot_jax.compare_runs(runs, pool=pool) for pool in (False, True))
    assert [row["seeds"] for row in pooled] == [2, 1, 1]
    assert pooled[0]["ndcg@10"] == pytest.approx((apart[0]["ndcg@10"] + apart[2]["ndcg@10"]) / 2)
    assert pooled[1]["difference"] == pytest.approx(-apart[2]["difference"] / 2)
    compare.main(["--pool", *map(str, runs)])
    assert "(mean of 2 seeds)" in capsys.readouterr().out
    assert "none can be pooled" in refusal(compare, "--pool", *map(str, runs[:2]))
    assert "same settings and seed" in refusal(compare, "--pool", str(other), str(other))
