"""The `local` target: a folder in place of a bucket, and a process or a container for each task."""

import functools
import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pulumi
from platformdirs import user_cache_path

from . import install
from .errors import Problem, pip_command, remove_command
from .plan import Plan, Site
from .resources import Folder, fingerprint_input
from .run.gpu_usage import SAMPLER
from .runners import environment
from .runners.base import JobKeys, Json
from .runners.processes import GRACE_SECONDS

SCRIPTS = [SAMPLER]
_APP = "/app"
_BUILD_TIMEOUT_SECONDS = 3600
_NVIDIA_SMI_SECONDS = 10


def region() -> str:
    return ""


@functools.cache
def container_engine() -> str | None:
    """The first that answers: a `docker` command is often there with no engine behind it."""
    for engine in filter(shutil.which, ("docker", "podman")):
        if subprocess.run([engine, "info"], capture_output=True, check=False).returncode == 0:
            return engine
    return None


def _gpu_count(plan: Plan) -> int:
    """How many of this machine's GPUs the job sees."""
    try:
        listing = subprocess.run(
            ["nvidia-smi", "-L"], capture_output=True, timeout=_NVIDIA_SMI_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return 0
    count = sum(line.startswith(b"GPU ") for line in listing.stdout.splitlines())
    inherited = {} if plan.in_container else dict(os.environ)
    visible = (inherited | plan.spec.env).get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return count

    def exists(device: str) -> bool:
        return int(device) < count if device.isdecimal() else device.startswith(("GPU-", "MIG-"))

    # CUDA reads the list as far as its first entry that names no device.
    return len(list(itertools.takewhile(exists, map(str.strip, visible.split(",")))))


def check(plan: Plan) -> list[Problem]:
    measures = plan.spec.is_benchmark and not plan.spec.benchmark.judge and not plan.install
    if measures and importlib.util.find_spec("torch") is None:
        cause = "on local the benchmark needs torch, which this Python doesn't have."
        return [Problem("target", cause, pip_command("torch"))]
    if plan.in_container and not container_engine():
        key = "image" if plan.spec.image else "build"
        cause = "on local it needs docker or podman, and neither answers here."
        return [Problem(key, cause, f"start or install one, or {remove_command(key)}")]
    return []


def provision(plan: Plan, opts: pulumi.ResourceOptions) -> Site:
    fingerprint = fingerprint_input(plan.fingerprint, bool(plan.spec.secret_values))
    folder = Folder(f"{plan.owner.component}-folder", plan.prefix, fingerprint, opts)
    address: Json = {"folder": folder.id}
    if plan.in_container:
        address["engine"] = container_engine()
    if plan.build:
        environments = user_cache_path("gpujob") / "environments" / environment.base_digest()
        address["registry"] = f"localhost/{plan.prefix}" if plan.in_container else str(environments)
    return Site(address, [folder.id], [folder])


def build_request(plan: Plan, address: Json, name: str) -> Json:
    spec, store, keys = plan.spec, Path(address["folder"]), JobKeys(name)
    sampler = store / keys.scripts / SAMPLER.name
    env = {"GPUJOB_GPU_COUNT": str(_gpu_count(plan))} | plan.env
    parts = range(spec.task_count * spec.nodes)
    in_environment = plan.install and not plan.in_container
    tasks = [_task(plan, address, name, part, dict(env)) for part in parts]
    for task in tasks if spec.resume else ():
        task["argv"] = ["/bin/sh", "-c", 'echo "$0"; exec "$@"', plan.first_log_line, *task["argv"]]
    return {
        "tasks": tasks,
        "environment": plan.image_in(address["registry"]) if in_environment else None,
        "parallelism": plan.parallelism * spec.nodes,
        "together": spec.nodes > 1,
        "code": plan.code and str(store / plan.code.key),
        "timeout": spec.timeout,
        "secrets": spec.secret_values,
        # One for all tasks, which share this machine's GPUs, and outside any container.
        "sampler": ["/bin/sh", str(sampler), str(store / keys.gpu_samples), "0"],
    }


def image_request(plan: Plan, address: Json, name: str) -> Json:
    assert plan.build
    image = plan.image_in(address["registry"])
    if plan.in_container:
        argv = [address["engine"], "build", "--tag", image, "."]
    else:
        argv = [sys.executable, "-P", "-Xutf8", environment.__file__, image, "sh", install.SCRIPT]
    return {
        "tasks": [_bare_task(Path(address["folder"]), name, 0, alone=True) | {"argv": argv}],
        "parallelism": 1,
        "together": False,
        "code": str(Path(address["folder"], plan.build.key)),
        "timeout": _BUILD_TIMEOUT_SECONDS,
        "secrets": {},
    }


def _bare_task(store: Path, name: str, part: int, alone: bool) -> Json:
    keys = JobKeys(name)
    return {
        "app": str(store / keys.file(f"app/{part}")),
        "log": str(store / (keys.log if alone else keys.task_log(part))),
        "outputs": str(store / keys.outputs),
        "env": {"GPUJOB_PART": str(part)},
        "stop": [],
    }


def _task(plan: Plan, address: Json, name: str, part: int, env: dict[str, str]) -> Json:
    """What the supervisor runs for one task, or for one node."""
    spec = plan.spec
    task = _bare_task(Path(address["folder"]), name, part, spec.task_count * spec.nodes == 1)
    outputs = Path(plan.outputs_uri(name) or task["outputs"])
    if spec.task_count > 1:
        outputs /= str(part)
        env["GPUJOB_TASK_INDEX"] = str(part)
    if spec.nodes > 1:
        env |= {"PET_NODE_RANK": str(part), "PET_MASTER_ADDR": "127.0.0.1"}
        del env["PET_MASTER_PORT"]  # the supervisor finds a free one
    task["outputs"] = str(outputs)
    folders = {"GPUJOB_OUTPUT_DIR": str(outputs)}
    folders |= {variable: str(Path(folder)) for variable, folder in plan.inputs.items()}
    if not plan.in_container:
        return task | {"argv": plan.argv, "env": task["env"] | env | folders}
    engine, container = address["engine"], f"gpujob-{name}-{part}"
    argv = [engine, "run", "--rm", "--init", "--name", container]
    argv += _container_flags(plan, engine, env, folders, task["app"])
    argv += [f"--entrypoint={program}" for program in plan.argv[:1]]
    stop = [[engine, "stop", "-t", str(GRACE_SECONDS), container], [engine, "rm", "-f", container]]
    image = plan.image_in(address.get("registry"))
    mounts = {_inside("GPUJOB_OUTPUT_DIR"): task["outputs"]}
    mounts |= {_APP: task["app"]} if plan.code else {}
    return task | {"argv": [*argv, "--", image, *plan.argv[1:]], "stop": stop, "mounts": mounts}


def _container_flags(
    plan: Plan, engine: str, env: dict[str, str], folders: dict[str, str], app: str
) -> list[str]:
    # The host's network lets nodes meet, and its /dev/shm gives data loaders room.
    flags = ["--network=host", "--ipc=host"]
    if shutil.which("nvidia-smi"):
        flags.append("--gpus=all" if engine == "docker" else "--device=nvidia.com/gpu=all")
    if plan.code:
        flags += [_mount(app, _APP), f"--workdir={_APP}"]
    for variable, folder in folders.items():
        inside = _inside(variable)
        read_only = ",readonly" * variable.startswith("GPUJOB_INPUT_")
        flags += [_mount(folder, inside) + read_only, f"--env={variable}={inside}"]
    flags += [f"--env={variable}={value}" for variable, value in env.items()]
    # A name alone passes on the supervisor's value, so no secret shows in a command line.
    inherited = [*plan.spec.secrets, *["PET_MASTER_PORT"] * (plan.spec.nodes > 1)]
    return flags + [f"--env={variable}" for variable in inherited]


def _inside(variable: str) -> str:
    """Where a container has the folder of this variable."""
    return "/" + variable.lower().replace("_", "/", 1)


def _mount(folder: str, inside: str) -> str:
    source = f"source={folder}".replace('"', '""')  # both engines read this flag as CSV
    return f'--mount=type=bind,"{source}",target={inside}'
