import dataclasses
import json
import shutil

import pytest

from recpilot_jax import evaluate, export, prepare, train
from recpilot_jax.data.prepare import Source
from recpilot_jax.evaluation.metrics import METRICS
from recpilot_jax.learner.config import GrpoConfig, SupervisedConfig
from recpilot_jax.learner.progress import Progress
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.folder import Run, load_run
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.setup import from_data
from recpilot_jax.run.setup.from_data import EXAMPLES_FOR_ROOT_OF_SESSIONS
from recpilot_jax.run.setup.gin_config import GinSettings
from recpilot_jax.run.setup.opening import create_or_resume
from recpilot_jax.run.training.metric_log import read_metrics
from recpilot_jax.run.training.selection import chosen_stage
from tests.fixtures import COPY, contents, refusal
from tests.run.sameness import assert_same_run


def test_a_run_tests_both_stages_beside_the_baselines_and_exports_grpo(finished_run):
    results, rows = (
        json.loads((finished_run / "results.json").read_text()),
        read_metrics(finished_run),
    )
    assert results["test"].keys() == {
        *("grpo", "sl", "counting", "recent", "item_knn", "ease", "popularity"),
        *("grpo/mean", "grpo/trajectory", "sl/mean", "sl/trajectory"),
    }
    for name, row in results["test"].items():
        assert tuple(row) == METRICS
        assert all(low <= row[m] <= high for m, (low, high) in results["intervals"][name].items())
    assert results["validation"]["grpo"]["step"] > 0 and results["validation_users"] == 20
    validated = (row for row in rows if "validation/hit_rate" in row)
    best = max(validated, key=lambda row: row["validation/hit_rate"])
    card = json.loads((finished_run / "export/config.json").read_text())
    assert (card["stage"], card["step"]) == (results["best"], best["step"])
    assert best["stage"] == results["best"] == "grpo"


def test_a_run_measures_its_trajectories_and_pairs_its_methods(finished_run):
    results = json.loads((finished_run / "results.json").read_text())
    assert list(results["trajectories"]) == ["real", "sl", "grpo"]
    assert results["trajectories"]["sl"]["well_formed"] == 1
    for pair in results["paired"]:
        ours, theirs = (results["test"][pair[side]]["ndcg@10"] for side in ("method", "against"))
        assert pair["low"] <= pair["difference"] == pytest.approx(ours - theirs)


def test_the_supervised_stage_wins_only_a_tie_or_better(finished_run):
    run = load_run(finished_run)
    whole_network = dataclasses.replace(run.config.grpo, decoder_only=False)
    run = dataclasses.replace(run, config=dataclasses.replace(run.config, grpo=whole_network))

    def chosen(grpo):
        best = {"sl": {"ndcg@10": 0.2}, "grpo": {"ndcg@10": grpo}}
        return chosen_stage(run, Progress(best=best))

    assert [chosen(score) for score in (0.1, 0.2, 0.3)] == ["sl", "sl", "grpo"]


@pytest.mark.parametrize(
    ("decoder_only", "ndcg", "hit_rate", "chosen"),
    [
        (True, 0.2, 0.11, "grpo"),
        (True, 0.2, 0.09, "sl"),
        (False, 0.3, 0.1, "grpo"),
        (False, 0.3, 0.09, "sl"),
        (False, 0.1, 0.5, "sl"),
    ],
)
def test_grpo_is_never_exported_with_worse_sessions(decoder_only, ndcg, hit_rate, chosen):
    run = Run(None, RunConfig(grpo=GrpoConfig(decoder_only=decoder_only)), None)
    best = {
        "sl": {"ndcg@10": 0.2, "hit_rate": 0.1},
        "grpo": {"ndcg@10": ndcg, "hit_rate": hit_rate},
    }
    assert chosen_stage(run, Progress(best=best)) == chosen


@pytest.mark.parametrize(("hit_rates", "exported"), [((0.1, 0.3, 0.2), 3), ((0.3, 0.1, 0.2), 0)])
def test_grpos_checkpoint_is_chosen_by_its_sessions(
    hit_rates, exported, tiny_flags, stand_in_network, tmp_path, monkeypatch, capsys
):
    rates = iter(hit_rates)
    monkeypatch.setattr(Evaluator, "validate_sessions", lambda *_: {"hit_rate": next(rates)})
    train.main([*tiny_flags, f"--run_dir={tmp_path}"])
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["best"] == "grpo") * results["validation"]["grpo"]["step"] == exported
    assert f"against {hit_rates[0]:.1%} of the supervised" in " ".join(
        capsys.readouterr().out.split()
    )


def test_the_target_for_variety_is_a_share_of_the_supervised_policys(finished_run):
    rows = [row for row in read_metrics(finished_run) if "distinct_share" in row]
    assert len({row["distinct_share"] for row in rows}) == 1
    assert rows[0]["distinct_share"] == pytest.approx(0.87 * rows[0]["distinct_endings"], abs=0.1)


def test_steps_grow_with_the_root_of_the_data_unless_they_are_given(shop_data):
    small, large = (RunConfig(policy=COPY, sl=SupervisedConfig(batch_size=n)) for n in (1, 4))
    steps = [config.for_data(shop_data).sl.steps for config in (small, large)]
    assert steps[0] == pytest.approx(4 * steps[1], rel=0.05)
    sessions = len(shop_data.training_sessions(browsing=True))
    assert steps[0] == pytest.approx(EXAMPLES_FOR_ROOT_OF_SESSIONS * sessions**0.5, abs=50)
    assert RunConfig(sl=SupervisedConfig(7)).for_data(shop_data).sl.steps == 7


def test_a_large_log_gets_a_whole_pass_and_few_users_a_slow_table(shop_data, monkeypatch):
    config = GinSettings(["grpo.gin"]).config()
    assert config.for_data(shop_data).sl.table_rate < 0.1
    monkeypatch.setattr(from_data, "packed_tokens", lambda _: 10**8)
    sl = config.for_data(shop_data).sl
    assert min(sl.steps, sl.patience * sl.validate_every) * 2048 >= 10**8


def test_accelerators_get_a_larger_batch_while_enough_steps_remain(shop_data, monkeypatch):
    def sizes(accelerators, *bindings):
        config = GinSettings(["grpo.gin"], bindings).config().for_data(shop_data, accelerators)
        return config.sl.batch_size, config.grpo.batch_size

    assert (sizes(0), sizes(1), sizes(64)) == ((32, 32), (32, 32), (64, 64))
    monkeypatch.setattr(from_data, "packed_tokens", lambda _: 10**8)
    assert (sizes(0), sizes(1), sizes(8)) == ((32, 32), (256, 32), (512, 32))
    assert sizes(8, "BATCH_SIZE = 6") == (6, 6)


def test_dear_validations_come_less_often(shop_data, monkeypatch):
    config = GinSettings(["grpo.gin"]).config()
    usual = config.for_data(shop_data).sl
    monkeypatch.setattr(from_data, "SCORES_FOR_A_TOKEN", 0.1)
    assert config.for_data(shop_data).sl.validate_every > 2 * usual.validate_every


def test_a_supervised_stage_that_stalls_ends_early_and_stays_ended(
    tiny_flags, stand_in_network, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(Evaluator, "validate", lambda *_, **__: {"ndcg@10": 0.1})
    flags = [*tiny_flags, f"--run_dir={tmp_path}", "--gin.SupervisedConfig.patience=1"]
    for _ in range(2):
        train.main(flags)
        assert load_run(tmp_path).trained().progress.steps == {"sl": 8, "grpo": 6}
    assert "Nothing is left to do" in capsys.readouterr().out


def test_a_run_logs_what_shows_that_grpo_is_working(finished_run):
    row = next(row for row in read_metrics(finished_run) if row["stage"] == "grpo")
    assert {"kl", "entropy", "clipped_share", "tied_groups", "tokens_per_second"} < set(row)
    assert {f"reward/{part}" for part in ("process", "length", "format")} < set(row)
    assert row["reward/outcome"] - 1e-5 <= row["reward"] <= row["reward/outcome"] + 1
    events = b"".join(contents(finished_run / "tensorboard").values())
    assert b"grpo/reward/process" in events and b"validation/ndcg" in events
    assert "SL_STEPS = 12" in (finished_run / "config.gin").read_text()


def test_prepare_then_sl_then_grpo_equals_one_command(tiny_flags, stand_in_run, tmp_path):
    prepare.main([*tiny_flags, f"--out={tmp_path}/data"])
    flags = [tiny_flags[0], f"--data={tmp_path}/data", f"--run_dir={tmp_path}/run"]
    train.main([*flags, "--gin.GRPO_STEPS=0"])
    assert "grpo" not in json.loads((tmp_path / "run/results.json").read_text())["test"]
    train.main(flags)
    assert_same_run(tmp_path / "run", stand_in_run)


def test_a_finished_run_is_left_alone_even_if_its_log_was_saved_anew(
    tiny_flags, shop, run_copy, tmp_path, capsys
):
    (tmp_path / "log.csv").write_text(shop.log.read_text().replace(",", ";"))
    before = contents(run_copy)
    train.main([tiny_flags[0], f"--data={tmp_path}/log.csv", f"--run_dir={run_copy}"])
    assert "Nothing is left to do" in capsys.readouterr().out
    assert contents(run_copy) == before


def test_evaluate_and_export_repeat_what_train_wrote(finished_run, run_copy, tmp_path, capsys):
    (run_copy / "results.json").unlink()
    evaluate.main([f"--run_dir={run_copy}"])
    assert "item-kNN" in capsys.readouterr().out
    assert_same_run(run_copy, finished_run)
    shutil.copy(finished_run / "results.json", run_copy)
    evaluate.main([f"--run_dir={run_copy}"])
    assert "Taking supervised steps" in (run_copy / "summary.html").read_text()
    export.main([f"--run_dir={run_copy}", f"--out={tmp_path}/model"])
    for name in ("weights.safetensors", "items.json", "config.json"):
        assert (tmp_path / "model" / name).read_bytes() == (run_copy / "export" / name).read_bytes()
    assert "holds other files" in refusal(export, f"--run_dir={run_copy}", f"--out={tmp_path}")
    assert "not a run folder" in refusal(evaluate, f"--run_dir={tmp_path}")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--gin.PolicyConfig.width=32", "another model: PolicyConfig.width was 16 and is now 32"),
        ("--gin.MIN_ITEM_EVENTS=3", "other data: DataConfig.min_item_events was 2"),
        ("--gin.SEED=1", "another seed"),
        ("--gin.SL_STEPS=20", "past its supervised stage"),
        ("--gin.GRPO_STEPS=2", "has done 6 GRPO steps"),
        ("--gin.GrpoConfig.clip=0.1", "has finished its GRPO stage"),
        ("--gin.GRPO_STEP=9", "Unknown gin binding"),
        ("--data=missing.csv", "no file missing.csv"),
        ("--format=tmall", "Unknown format 'tmall'"),
    ],
)
def test_a_command_that_does_not_fit_the_folder_changes_nothing(
    tiny_flags, run_copy, flag, message
):
    before = contents(run_copy)
    assert message in refusal(train, *tiny_flags, f"--run_dir={run_copy}", flag)
    assert contents(run_copy) == before


def test_an_attempt_that_saved_nothing_binds_no_later_command(shop, stand_in_copy, tmp_path):
    config, source = load_run(stand_in_copy).config, Source(shop.log)
    longer = dataclasses.replace(config.grpo, steps=99, clip=0.1)
    wider = dataclasses.replace(config.policy, width=32)
    for folder, attempt in (
        (stand_in_copy, {"grpo": longer}),
        (tmp_path / "new", {"policy": wider}),
    ):
        with create_or_resume(folder, source, dataclasses.replace(config, **attempt)):
            pass
        with create_or_resume(folder, source, config) as (run, changed):
            assert changed and not run.finished


def test_a_stray_file_in_the_export_is_found_before_training(tiny_flags, run_copy):
    for name in (".DS_Store", "notes.txt"):
        (run_copy / "export" / name).touch()
    flags = [*tiny_flags, f"--run_dir={run_copy}", "--gin.GRPO_STEPS=9"]
    assert "other files (notes.txt)" in refusal(train, *flags)
    assert load_run(run_copy).trained().progress.steps["grpo"] == 6


def test_another_log_is_refused(tiny_flags, shop, run_copy, tmp_path):
    (tmp_path / "log.csv").write_text(shop.log.read_text() + "new,0100,click,1735715623\n")
    flags = [*tiny_flags, f"--run_dir={run_copy}", f"--data={tmp_path}/log.csv"]
    assert "made from other data" in refusal(train, *flags)


def test_someone_elses_files_and_a_busy_folder_are_refused(tiny_flags, shop, run_copy, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    assert "would overwrite its results.json" in refusal(
        train, *tiny_flags, f"--run_dir={tmp_path}"
    )
    with create_or_resume(run_copy, Source(shop.log), load_run(run_copy).config):
        assert "Another run is using" in refusal(train, *tiny_flags, f"--run_dir={run_copy}")


def test_a_log_that_is_too_small_leaves_no_folder(tmp_path):
    (tmp_path / "log.csv").write_text("user,item,action,time\nu,a,click,0\nu,a,purchase,99999\n")
    flags = [f"--data={tmp_path}/log.csv", f"--run_dir={tmp_path}/run", "--gin.MIN_ITEM_EVENTS=1"]
    assert "0 for validation and 1 for the test" in refusal(train, *flags)
    assert not (tmp_path / "run").exists()


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(tiny_flags, stand_in_copy):
    before = contents(stand_in_copy / "checkpoints")
    flags = [
        "--gin.GRPO_STEPS=12",
        "--gin.GrpoConfig.learning_rate=1e38",
        f"--run_dir={stand_in_copy}",
    ]
    message = refusal(train, *tiny_flags, *flags)
    assert "non-finite at step 8" in message and "GRPO step 6 is kept" in message
    assert contents(stand_in_copy / "checkpoints") == before


@pytest.mark.slow
def test_the_summary_page_keeps_titles_as_text(tiny_flags, shop, run_copy, tmp_path):
    items = shutil.copy(shop.catalogue, tmp_path / "items.csv")
    items.write_text("item,title\n" + "".join(f"{n:04},<script>{n}\n" for n in range(100, 900)))
    train.main([*tiny_flags, f"--items={items}", f"--run_dir={run_copy}"])
    page = (run_copy / "summary.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page
    assert all(text in page for text in ("Reward parts", "Simulated 1", "<polyline", "item-kNN"))
