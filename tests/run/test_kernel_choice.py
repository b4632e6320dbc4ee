import gzip
import json
import shutil

import pytest

from recpilot_jax import RecPilotError, train
from recpilot_jax.kernels.backends import native
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.setup import kernel_choice
from recpilot_jax.storage.files import read_json, write_json
from tests.fixtures import refusal
from tests.kernels.backends import needs_compiler

pytestmark = pytest.mark.slow

AUTO = "--gin.RunConfig.kernels='auto'"


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    native._library.cache_clear()


@pytest.fixture(scope="module")
def auto_run(tiny_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("auto") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("recpilot_jax.kernels.autotune.TIMINGS", 1)
        train.main([*tiny_flags, AUTO, "--profile", f"--run_dir={folder}"])
    return folder


@pytest.fixture
def chose_native(auto_run, tmp_path):
    folder = shutil.copytree(auto_run, tmp_path / "run")
    record = read_json(folder / "kernels.json")
    record["chosen"]["draw"] = "native"
    write_json(folder / "kernels.json", record)
    return folder


@needs_compiler
@pytest.mark.longest
def test_auto_checks_the_native_kernels_and_trains_as_xla_does(auto_run, finished_run):
    tried = read_json(auto_run / "kernels.json")["tried"]
    assert list(tried["log_probs"]) == list(tried["draw"]) == ["native"]
    assert all(
        backend["seconds"] > 0 for by_backend in tried.values() for backend in by_backend.values()
    )
    ours, theirs = (
        json.loads((run / "metrics.jsonl").read_text().splitlines()[0])
        for run in (auto_run, finished_run)
    )
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-4)


@pytest.mark.longest
def test_the_profile_holds_five_steps_of_each_stage(auto_run):
    for stage in ("sl", "grpo"):
        (trace,) = (auto_run / "profile" / stage).rglob("perfetto_trace.json.gz")
        events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
        assert sum("step_num" in event.get("args", {}) for event in events) == 5


@needs_compiler
@pytest.mark.longest
def test_the_choice_is_kept_for_its_own_device(chose_native):
    assert load_run(chose_native).spec.kernels.draw.name == "native"
    record = read_json(chose_native / "kernels.json")
    record["for"]["device"] = "TPU v5 lite"
    write_json(chose_native / "kernels.json", record)
    assert load_run(chose_native).spec.kernels.draw.name == "xla"


@pytest.mark.longest
def test_with_no_compiler_a_run_goes_on_in_xla_and_says_why(
    tiny_flags, chose_native, no_compiler, capsys, monkeypatch
):
    train.main([*tiny_flags, AUTO, "--gin.RunConfig.log_every=3", f"--run_dir={chose_native}"])
    assert "draw: xla (native failed: it needs a C++ compiler" in capsys.readouterr().out
    monkeypatch.delattr(kernel_choice, "choose")
    train.main([*tiny_flags, AUTO, f"--run_dir={chose_native}"])
    assert "draw: xla\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "cause"),
    [("native", "no-such-compiler"), ("pallas_tpu", "TPU only"), ("mosaic_gpu", "Hopper GPU only")],
)
def test_a_named_back_end_that_cannot_run_is_refused(
    tiny_flags, tmp_path, no_compiler, name, cause
):
    flags = f"--gin.RunConfig.kernels='{name}'", f"--run_dir={tmp_path / 'run'}"
    assert cause in refusal(train, *tiny_flags, *flags)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("command", "cause"), [("/opt/o'clock/c++", "CXX cannot be read"), ("false", "exit status 1")]
)
def test_a_broken_compiler_is_named(monkeypatch, command, cause):
    monkeypatch.setenv("CXX", command)
    with pytest.raises(RecPilotError, match=cause):
        native.build()


@pytest.mark.longest
def test_a_profile_of_an_earlier_command_is_not_passed_off_as_new(tiny_flags, auto_run, capsys):
    train.main([*tiny_flags, AUTO, "--profile", f"--run_dir={auto_run}"])
    assert "There is no profile" in capsys.readouterr().out
