#!/bin/bash
# Runs on each host of a TPU pod, beside what tpu.py has sent: install, train ATTEMPT, or stop.
# gcloud repeats a command whose connection drops, so each is safe to run twice.
set -u
cd "${0%/*}" || exit
# ssh's own failure is 255 and gcloud's is 1, so ours has a status that neither uses.
FAILED=70 SAVED=143

install() {
    exec 9>install.lock
    flock 9
    [ -e installed ] && exit 0
    # The image's Python is too old, so uv brings another.
    python3 -m pip install --quiet --upgrade --target tools uv &&
        tools/bin/uv venv --quiet --allow-existing --python 3.12 venv &&
        tools/bin/uv pip install --quiet --compile-bytecode --python venv \
            --constraint checkout/requirements.lock './checkout[tpu]' &&
        touch installed || exit $FAILED
}

# Holds train.lock for as long as train lives.
supervise() {
    mapfile -d '' arguments <arguments
    mkdir -p work
    (cd work && RECPILOT_COORDINATOR_ADDRESS=auto PYTHONUNBUFFERED=1 \
        exec ../venv/bin/python "${arguments[@]}") &
    echo $! >pid
    wait $!
    echo $? >"$1/status"
}

signal() {
    flock --nonblock train.lock true || kill "-$1" "$(cat pid)"
}

# The first connection of an attempt starts train, detached. Later ones only follow its log.
train() {
    local attempt=attempt$1
    if mkdir "$attempt" 2>/dev/null; then
        signal KILL
        touch "$attempt/log"
        exec 9>train.lock
        flock 9
        setsid bash "./${0##*/}" supervise "$attempt" </dev/null >>"$attempt/log" 2>&1 &
        exec 9>&-
    fi
    flock train.lock true &
    tail --follow --lines=50 --sleep-interval=0.1 --pid=$! "$attempt/log" || exit 255
    # If train left no status, the host has restarted while it ran.
    local status=$SAVED
    [ -s "$attempt/status" ] && status=$(cat "$attempt/status")
    case $status in 0 | "$SAVED") exit "$status" ;; esac
    echo "train ended with status $status on $HOSTNAME." >&2
    exit $FAILED
}

stop() {
    signal TERM
    flock train.lock true
}

"$@"
