"""Writes a training run's best checkpoint, supervised or GRPO, as a self-contained model folder."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("export")


from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.run.exporting import export
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.summary.decision import choice_sentence
from recpilot_jax.run.training.selection import chosen_stage, why_last
from recpilot_jax.storage.caches import keep_compiled_programs


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("export", __doc__)
    add = Flags(parser)
    add.path("--run_dir", "RUN", "the run to export")
    add.path("--out", "MODEL", "the folder to write")
    flags = parser.parse_args(argv)

    keep_compiled_programs()
    run = load_run(flags.run_dir)
    progress, _, best = run.trained()
    Evaluator(run).rescore(progress, best)
    export(run, progress, best, flags.out)
    stage = chosen_stage(run, progress)
    same_list = run.config.grpo_keeps_the_list
    print(choice_sentence(stage, progress.best, why_last(run, stage), same_list))
    print(f"Wrote {flags.out}")
