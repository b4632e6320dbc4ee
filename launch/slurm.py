"""Submits train to Slurm, with one task per GPU. At the time limit, the job saves and requeues."""

import importlib.util
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from flags import TRAIN, add_cluster_options, at_least, make_parser, parse, require, values_of

JOB = Path(__file__).resolve().with_name("slurm_job.sh")
SAVE_SECONDS = 300
NODE_LOCAL = ("/tmp/", "/var/tmp/", "/dev/shm/")


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--nodes", type=at_least(1), required=True, metavar="N")
    parser.add_argument("--gpus_per_node", type=at_least(1), required=True, metavar="N")
    parser.add_argument(
        "--cpus_per_gpu", type=at_least(1), default=8, metavar="N", help="default: 8"
    )
    parser.add_argument(
        "--minutes", type=at_least(15), required=True, metavar="N", help="the job's time limit"
    )
    parser.add_argument(
        "--sbatch_flag",
        action="append",
        default=[],
        metavar="FLAG",
        help="as in --sbatch_flag=--partition=gpu; can repeat",
    )
    add_cluster_options(parser)
    options, train_flags = parse(parser)
    for folder in values_of("--run_dir", train_flags):
        require(
            not folder.startswith(NODE_LOCAL),
            f"Each node has a {folder} of its own. Put --run_dir on a shared file system or gs://.",
        )
    for flag in options.sbatch_flag:
        # sbatch would take any other word for the script.
        require(flag.startswith("-"), f"Write --sbatch_flag=--NAME=VALUE, not {flag!r}.")
    command = [
        "sbatch",
        "--job-name=recpilot",
        f"--nodes={options.nodes}",
        f"--ntasks-per-node={options.gpus_per_node}",
        f"--gpus-per-node={options.gpus_per_node}",
        f"--cpus-per-task={options.cpus_per_gpu}",
        f"--time={options.minutes}",
        # The signal goes to the tasks. If the script or srun got it, they would end unsaved.
        f"--signal=TERM@{SAVE_SECONDS}",
        "--requeue",
        "--open-mode=append",
        "--export=ALL",
        *options.sbatch_flag,
        # As the script's arguments, the flags are never read as shell text.
        *[str(JOB), str(options.max_restarts), sys.executable, *TRAIN, *train_flags],
    ]
    if options.dry_run:
        print(shlex.join(command))
        return 0
    require(shutil.which("sbatch"), "sbatch is not on the PATH. Run this on a login node.")
    require(
        importlib.util.find_spec("recpilot_jax"),
        f"The job would use {sys.executable}, which has no recpilot_jax. Run this with the Python "
        "of an environment that the nodes can see, after: pip install '/path/to/checkout[cuda]'",
    )
    return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main())
