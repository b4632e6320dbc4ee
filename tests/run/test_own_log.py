import csv
import json

import numpy as np
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import infer, prepare, train
from recpilot_jax.data.store import Dataset
from recpilot_jax.run.config import RunConfig
from tests import stand_ins
from tests.fixtures import DAY, refusal
from tests.model.answers import but_for_rounding

pytestmark = pytest.mark.slow

WORDS = {"click": "1", "favorite": "1", "cart": "2", "purchase": "3"}


def test_the_export_remembers_a_logs_own_layout_and_actions(tiny_flags, shop, tmp_path):
    rows = list(csv.DictReader(shop.log.read_text().splitlines()))
    lines = [f"{r['time']};{WORDS[r['action']]};é{r['item']};{r['user']}\n" for r in rows]
    (tmp_path / "log.txt").write_text("".join(lines), encoding="cp1252")
    with stand_ins.training():
        train.main(
            [
                *(tiny_flags[0], f"--data={tmp_path}/log*", f"--run_dir={tmp_path}/run"),
                *("--header=when,code,item,user", "--columns=time=when", "--columns=action=code"),
                *("--action_names=1=play,2=like,3=subscribe", "--encoding=cp1252", "--sessions=2h"),
                "--gin.DataConfig.actions=('play', 'like', 'subscribe')",
                *("--gin.SL_STEPS=2", "--gin.GRPO_STEPS=0"),
            ]
        )
    model, out = tmp_path / "run/export", tmp_path / "out.jsonl"
    infer.main([f"--model={model}", f"--data={tmp_path}/log.txt", f"--out={out}"])
    records = [json.loads(line) for line in out.read_text().splitlines()]
    assert sum(len(record["history"]) for record in records) == len(rows)
    assert not any(record["unknown_items"] for record in records)
    assert {t["steps"][-1]["action"] for r in records for t in r["trajectories"]} == {"subscribe"}

    first, plain = records[0], tmp_path / "plain.csv"
    events = [f"{first['user']},{e['item']},{e['action']},{e['time']}\n" for e in first["history"]]
    plain.write_text("user,item,action,time\n" + "".join(events), encoding="utf-8")
    loaded = recpilot_jax.load(model)
    alone = loaded.recommend(first["history"], first["user"])
    assert list(loaded.recommend_log(plain)) == [alone] == [but_for_rounding(first)]


@pytest.mark.longest
def test_a_log_with_one_kind_of_action_trains_with_no_flags_but_its_columns(
    tiny_flags, shop, tmp_path
):
    flags = [tiny_flags[0], f"--data={shop.log}", f"--run_dir={tmp_path}", "--columns=action="]
    train.main([*flags, "--gin.SL_STEPS=4", "--gin.GRPO_STEPS=2"])
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["test"]["grpo"]["recall@10"] > 0
    assert results["trajectories"]["grpo"]["share/purchase"] == 1


def test_a_log_with_no_actions_or_one_of_its_own_is_told_the_flag(tmp_path):
    for text in ("user,item,time\nu,a,0\n", "user,item,time,action\nu,a,1500000000,play\n"):
        (tmp_path / "log.csv").write_text(text)
        flags = [f"--data={tmp_path}/log.csv", f"--out={tmp_path}/out"]
        assert "--columns action=." in refusal(prepare, *flags)


def test_a_log_with_few_purchases_learns_from_browsing(tmp_path):
    rows = [
        f"{user},{user % 7},{'purchase' if day > 2 or user < 2 else 'click'},{(17000 + day) * DAY}"
        for user in range(100)
        for day in range(5)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["user,item,action,time", *rows]))
    flags = "--gin_file=sl.gin", "--gin_file=data/last_purchase.gin", f"--out={tmp_path}/out"
    prepare.main([*flags, f"--data={tmp_path}/log.csv"])
    config = RunConfig().for_data(Dataset(tmp_path / "out"))
    assert (config.sl.browsing_weight, config.grpo.steps) == (pytest.approx(0.9976**2), 50)


@pytest.mark.longest
def test_a_named_feature_decides_a_new_visitors_list(tiny_flags, tmp_path):
    random, rows = np.random.default_rng(0), []
    for user in range(3000):
        country, time = ("DE", "FR")[user % 2], 1_750_000_000 + 900 * user
        rows.append((user, f"x{random.integers(20)}", "click", time, country))
        rows += [
            (user, f"{country}{random.integers(5)}", "purchase", time + n, country) for n in (1, 2)
        ]
    log = pd.DataFrame(rows, columns=["user", "item", "action", "time", "country"])
    settings = {"SL_STEPS": 480, "GRPO_STEPS": 0, "SupervisedConfig.validate_every": 480}
    files = [tiny_flags[0].partition("=")[2]]
    with stand_ins.artefacts(real_rows=[1]):
        model = recpilot_jax.fit(
            log, tmp_path, gin_files=files, settings=settings, features=["country"]
        ).model
    for country in ("DE", "FR"):
        click = {"item": "x1", "action": "click", "time": 1_760_000_000, "Country": country.lower()}
        listed = model.recommend([click], in_session=True, k=5)["candidates"]
        assert {x["item"][:2] for x in listed} == {country}
    assert len(model.top_items(log[:1].drop(columns="country"), k=2)) == 2
