"""`doctor` and `leftovers`: questions about a stack's cloud, asked without running the program."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator

import pulumi

from .. import catalog, naming
from ..audit import Finding, Tagged, cloud_audit
from ..config import current_owner, read_spec
from ..errors import ConfigError, GpuJobError, pulumi_command, set_command
from ..plan import Plan
from ..runners.base import Json
from ..state import State
from ..targets import make_plan
from . import toolchain
from .stack import Project, Stack


def _enter(stack: Stack) -> set[str]:
    """Give this process what Pulumi would give the program. Returns the config's namespaces."""
    stack.create()
    config = stack.config()
    os.chdir(stack.project.root)
    pulumi.runtime.configure(pulumi.runtime.Settings(stack.project.name, stack.short_name))
    values = {key: entry["value"] for key, entry in config.items()}
    pulumi.runtime.set_all_config(values, [key for key in config if config[key]["secret"]])
    return {key.partition(":")[0] for key in config}


def doctor(stack: Stack) -> Iterator[Finding]:
    yield pulumi_finding(stack.project.pulumi("version").strip())
    if problem := stack.project.python_problem():
        yield Finding(problem.key, False, problem.cause, problem.fix)
    _enter(stack)
    try:
        plan = make_plan(read_spec(), current_owner("job"), compress=False)
    except ConfigError as error:
        yield from (Finding(f"config {p.key}", False, p.cause, p.fix) for p in error.problems)
        return
    yield Finding("config", True, f"target {plan.spec.target} {plan.region}".strip())
    if not plan.target.cloud:
        yield _local_gpu(plan)
        return
    backend = stack.project.backend
    if backend.rstrip("/").endswith("/.state"):
        detail = "a cloud stack's state must outlast this folder"
        yield Finding("login", False, detail, pulumi_command("login", on_stack=False))
    else:
        yield Finding("login", True, backend)
    try:
        yield from cloud_audit(plan.target.cloud).diagnose(plan)
    except GpuJobError as error:
        yield Finding("cloud", False, str(error))


def pulumi_finding(version: str) -> Finding:
    found, oldest = ([*map(int, re.findall(r"\d+", text))] for text in (version, toolchain.OLDEST))
    if found >= oldest:
        return Finding("pulumi", True, version)
    detail = f"it is {version}, and gpujob needs {toolchain.OLDEST}"
    return Finding("pulumi", False, detail, "upgrade the `pulumi` on your PATH")


def _local_gpu(plan: Plan) -> Finding:
    if shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
        if listing.returncode == 0:
            return Finding("gpu", True, "; ".join(listing.stdout.splitlines()))
    if plan.spec.benchmark.device == "cuda":
        fix = set_command("benchmark.device", "auto")
        return Finding("gpu", False, "nvidia-smi finds none, and the benchmark asks for one", fix)
    return Finding("gpu", None, "nvidia-smi finds none, so the job runs on the CPU")


def leftovers(stack: Stack) -> Iterator[Tagged]:
    """Search the account and region that this stack's provider settings lead to."""
    namespaces = _enter(stack)
    clouds = sorted({target.cloud for target in catalog.TARGETS.values()} & namespaces)
    if not clouds:
        raise GpuJobError(
            f"The stack {stack.name} sets neither aws:region nor gcp:region, so there is nowhere "
            "to look. Name a cloud stack with -s."
        )
    holders = [
        _holder(stack.project, entry)
        for entry in stack.project.stacks
        # A destroyed stack is still listed, with no resources.
        if entry.get("resourceCount") or entry.get("updateInProgress")
    ]
    for cloud in clouds:
        for resource in cloud_audit(cloud).tagged(naming.label(stack.project.name)):
            # The tag doesn't settle it: a lost stack's name may be in use again, and a renamed
            # stack's resources keep its first name.
            if not any(holds(resource) for holds in holders):
                yield resource


def _holder(project: Project, listed: Json) -> Callable[[Tagged], bool]:
    """Tells whether this stack holds a resource. During an update, any may be about to be."""
    exported = project.pulumi("stack", "export", "--stack", listed["name"])
    names = {listed["name"].rpartition("/")[2], *State(json.loads(exported)).stack_names()}
    tags, updating = set(map(naming.label, names)), bool(listed.get("updateInProgress"))
    return lambda one: one.stack in tags and (updating or one.name_in_state in exported)
