#!/bin/bash
# The batch script of slurm.py. Its arguments are MAX_RESTARTS, then the command to run.
max_restarts=$1
shift
# JAX finds the cluster from Slurm's variables, and gives each task the GPU of its place on the node.
export RECPILOT_COORDINATOR_ADDRESS=auto PYTHONUNBUFFERED=1

# The first task to exit must not end the others, which may still be saving.
srun --kill-on-bad-exit=0 --wait=0 --cpus-per-task="$SLURM_CPUS_PER_TASK" "$@"
status=$?
[ $status = 0 ] && exit 0

# Status 143 means that train saved and stopped. Slurm's restart count includes such stops, so
# failures are counted in a file.
if [ $status != 143 ]; then
    failures=slurm-$SLURM_JOB_ID.failures
    echo $status >>"$failures" || exit $status
    if [ "$(wc -l <"$failures")" -gt "$max_restarts" ]; then
        echo "Giving up: train ended with status $status, and has no restarts left." >&2
        exit $status
    fi
fi
scontrol requeue "$SLURM_JOB_ID"
exit $status
