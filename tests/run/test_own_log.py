import csv
import json

import recpilot_jax
from recpilot_jax import infer, train

WORDS = {"click": "1", "favorite": "1", "cart": "2", "purchase": "3"}


def test_the_export_remembers_a_logs_own_layout_and_actions(tiny_flags, shop, tmp_path):
    rows = list(csv.DictReader(shop.log.read_text().splitlines()))
    lines = [f"{r['time']};{WORDS[r['action']]};é{r['item']};{r['user']}\n" for r in rows]
    (tmp_path / "log.txt").write_text("".join(lines), encoding="cp1252")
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
    assert (
        [first]
        == list(loaded.recommend_log(plain))
        == [loaded.recommend(first["history"], first["user"])]
    )


def test_a_log_with_one_kind_of_action_trains_with_no_flags_but_its_columns(
    tiny_flags, shop, tmp_path
):
    flags = [tiny_flags[0], f"--data={shop.log}", f"--run_dir={tmp_path}", "--columns=action="]
    train.main([*flags, "--gin.SL_STEPS=4", "--gin.GRPO_STEPS=2"])
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["test"]["grpo"]["recall@10"] > 0
    assert results["trajectories"]["grpo"]["share/purchase"] == 1
