"""Runs train on a TPU slice of a GKE cluster, as a JobSet."""

import argparse
import base64
import hashlib
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from cloud_run import add_include_option, own_files, run_name
from flags import SAVED, TRAIN, add_cluster_options, make_parser, parse, require
from slices import add_slice_option

CHIPS_PER_HOST = 4
SAVE_SECONDS = 180
CONFIG_MAP_BYTES = 2**20
WORKING_FOLDER = "/work"
LABEL = "app.kubernetes.io/instance"
SPOT = "cloud.google.com/gke-spot"

Manifest = dict[str, Any]


def main() -> None:
    parser = make_parser(__doc__)
    add_slice_option(parser)
    parser.add_argument(
        "--image", required=True, help="a pushed image, built from launch/Dockerfile"
    )
    parser.add_argument("--spot", action="store_true", help="use Spot nodes")
    parser.add_argument("--namespace", help="default: kubectl's current namespace")
    parser.add_argument(
        "--service_account",
        default="default",
        metavar="NAME",
        help="the Kubernetes service account, which needs access to the buckets",
    )
    add_include_option(parser)
    add_cluster_options(parser)
    options, train_flags = parse(parser)
    name = run_name(train_flags)
    files = own_files(options.include, train_flags)
    config_map = _config_map(name, files)
    pod = _pod(options, train_flags, files, config_map["metadata"]["name"])
    job_set = _job_set(name, pod, options)
    if options.namespace:
        for manifest in (config_map, job_set):
            manifest["metadata"]["namespace"] = options.namespace
    if options.dry_run:
        items = [config_map, job_set]
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))
        return

    require(shutil.which("kubectl"), "kubectl is not on the PATH.")
    kubectl = f"kubectl -n {options.namespace}" if options.namespace else "kubectl"
    delete = f"{kubectl} delete jobset,configmap -l {LABEL}={name}"
    # A plain apply would keep a copy of the files in an annotation, which holds fewer bytes.
    require(_send(config_map, "apply", "--server-side"), "kubectl failed; see above.")
    require(
        _send(job_set, "create"),
        f"kubectl did not create the JobSet. Is JobSet installed? To replace an old one: {delete}",
    )
    # Only JAX's process 0 prints, and on a TPU the chips' wiring decides which pod that is.
    pods = f"-l jobset.sigs.k8s.io/jobset-name={name} --max-log-requests={_hosts(options)}"
    print(f"Follow it: {kubectl} logs -f {pods} --tail=-1\nEnd it: {delete}")


def _hosts(options: argparse.Namespace) -> int:
    return max(1, options.tpu.chips // CHIPS_PER_HOST)


def _send(manifest: Manifest, *verb: str) -> bool:
    sent = subprocess.run(["kubectl", *verb, "-f", "-"], input=json.dumps(manifest), text=True)
    return sent.returncode == 0


def _config_map(name: str, files: list[Path]) -> Manifest:
    """Builds the ConfigMap that carries the user's files to the pods.

    Its name has a hash of its contents, so a second launch cannot change a running job's files.
    """
    size = sum(file.stat().st_size for file in files)
    require(
        size <= CONFIG_MAP_BYTES,
        f"The included files have {size:,} bytes, and a ConfigMap holds {CONFIG_MAP_BYTES:,}. "
        "Put data on gs://, and code in the image.",
    )
    data = {
        f"file{i}": base64.b64encode(file.read_bytes()).decode() for i, file in enumerate(files)
    }
    digest = hashlib.sha256(json.dumps(data).encode()).hexdigest()[:8]
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": f"{name}-{digest}", "labels": {LABEL: name}},
        "binaryData": data,
    }


def _pod(
    options: argparse.Namespace, train_flags: list[str], files: list[Path], config_map: str
) -> Manifest:
    one_host = options.tpu.chips <= CHIPS_PER_HOST
    container = {
        "name": "train",
        "image": options.image,
        # No shell wraps the command, so train itself gets the SIGTERM.
        "command": ["python", *TRAIN],
        # Kubernetes expands $(NAME), and reads $$ as $.
        "args": [flag.replace("$", "$$") for flag in train_flags],
        "env": [] if one_host else [{"name": "RECPILOT_COORDINATOR_ADDRESS", "value": "auto"}],
        "workingDir": WORKING_FOLDER,
        "resources": {"limits": {"google.com/tpu": min(options.tpu.chips, CHIPS_PER_HOST)}},
        # The files are mounted one by one, so that the working folder stays writable.
        "volumeMounts": [
            {"name": "files", "subPath": f"file{i}", "mountPath": f"{WORKING_FOLDER}/{file}"}
            for i, file in enumerate(files)
        ],
    }
    pod = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": SAVE_SECONDS,
        "serviceAccountName": options.service_account,
        "nodeSelector": {
            "cloud.google.com/gke-tpu-accelerator": options.tpu.generation.gke_label,
            "cloud.google.com/gke-tpu-topology": options.tpu.topology,
        },
        "containers": [container],
        "volumes": [{"name": "files", "configMap": {"name": config_map}}],
    }
    if options.spot:
        pod["nodeSelector"][SPOT] = "true"
        pod["tolerations"] = [{"key": SPOT, "value": "true", "effect": "NoSchedule"}]
    return pod


def _job_set(name: str, pod: Manifest, options: argparse.Namespace) -> Manifest:
    hosts = _hosts(options)
    # A pre-empted Job fails for the reason PodFailurePolicy, and any other for its backoffLimit.
    pre_empted = [
        {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [SAVED]}},
    ]
    job = {
        "completionMode": "Indexed",
        "completions": hosts,
        "parallelism": hosts,
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": pre_empted},
        "template": {"spec": pod},
    }
    without_limit = {
        "name": "preempted",
        "action": "RestartJobSetAndIgnoreMaxRestarts",
        "onJobFailureReasons": ["PodFailurePolicy"],
    }
    # A slice is a node pool, and hosts of two pools have no link between their chips.
    one_pool = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"}
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {
            "name": name,
            "labels": {LABEL: name},
            "annotations": one_pool if hosts > 1 else {},
        },
        "spec": {
            "failurePolicy": {
                "maxRestarts": options.max_restarts,
                # The old pods must have saved and gone before the new ones open the run folder.
                "restartStrategy": "BlockingRecreate",
                "rules": [without_limit],
            },
            "replicatedJobs": [{"name": "train", "replicas": 1, "template": {"spec": job}}],
        },
    }


if __name__ == "__main__":
    main()
