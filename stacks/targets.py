"""What a target's module offers, and how a spec becomes a plan that it accepts."""

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

from gpujob import workload

from . import catalog, checks
from .errors import ConfigError, Problem
from .install import Install
from .plan import Owner, Plan, Site, input_variable
from .run import own_files
from .run.local_input import Upload, scan
from .run.pack import Bundle, pack, pack_files
from .runners.base import Json
from .sizing import choose_machines
from .spec import JobSpec

if TYPE_CHECKING:
    import pulumi

T = TypeVar("T")


class TargetModule(Protocol):
    """The functions of a target's module."""

    SCRIPTS: Sequence[Path]
    """What its requests run from the job's `scripts/` in the store."""

    def region(self) -> str:
        """The provider's region. Raises `ConfigError` when it or a like setting is missing."""

    def check(self, plan: Plan) -> list[Problem]:
        """What the service would refuse, found without calling it."""

    def provision(self, plan: Plan, opts: "pulumi.ResourceOptions") -> Site:
        """Declare the resources, with `opts`. With `plan.build`, the address has `registry`."""

    def build_request(self, plan: Plan, address: Json, name: str) -> Json:
        """What the runner submits for the job `name`. A pure function."""

    def image_request(self, plan: Plan, address: Json, name: str) -> Json:
        """What the builder submits, as `name`, to turn `plan.build` into the job's image."""


def target_module(target: str) -> TargetModule:
    """Import a target only when it is used: a cloud's SDK takes seconds to load."""
    module = importlib.import_module(f".{catalog.TARGETS[target].module}", __package__)
    return cast(TargetModule, module)


def make_plan(spec: JobSpec, owner: Owner, *, compress: bool = True) -> Plan:
    """Settle a spec, or raise a `ConfigError` with all that stands in its way.

    A preview needs the digests of its folders alone, and saves time with `compress=False`.
    """
    target, module = catalog.TARGETS[spec.target], target_module(spec.target)
    problems = checks.of_spec(spec, target, owner.root)

    def attempt(step: Callable[[], T]) -> T | None:
        try:
            return step()
        except ConfigError as error:
            problems.extend(error.problems)
            return None

    code = attempt(lambda: bundle(spec, owner.root, compress))
    build = attempt(lambda: build_context(spec, owner.root, compress))
    install = attempt(lambda: Install.of(spec, owner.root))
    if install:
        build = install_context(spec, install, compress)
    uploads = {} if problems else attempt(lambda: local_inputs(spec, owner.root)) or {}
    region = attempt(module.region)
    machines = None if region is None else attempt(lambda: choose_machines(spec, target, region))
    if region is None or machines is None:
        raise ConfigError(problems)
    plan = Plan(spec, owner, region, machines, code, build, install, uploads)
    if problems := problems + checks.of_plan(plan) + module.check(plan):
        raise ConfigError(problems)
    return plan


def bundle(spec: JobSpec, root: Path, compress: bool = True) -> Bundle | None:
    if spec.is_benchmark:
        return pack(Path(workload.__file__).parent, into="workload", compress=compress)
    if not spec.code:
        return None
    return _pack(spec, root, "code", root / Path(spec.code).expanduser(), compress)


def build_context(spec: JobSpec, root: Path, compress: bool = True) -> Bundle | None:
    if not spec.build:
        return None
    folder = root / Path(spec.build).expanduser()
    if spec.build == "workload" and not folder.exists():  # in a project from `gpujob init`
        folder = Path(workload.__file__).parent
    return _pack(spec, root, "build", folder, compress)


def _pack(spec: JobSpec, root: Path, key: str, folder: Path, compress: bool) -> Bundle:
    outputs = None
    if spec.outputs and not catalog.TARGETS[spec.target].cloud:
        outputs = root / Path(spec.outputs).expanduser()
    return pack(folder, key=key, compress=compress, own=own_files.find(root, folder, outputs))


def install_context(spec: JobSpec, install: Install, compress: bool = True) -> Bundle:
    return pack_files(install.context(spec.image or catalog.BASE_IMAGE), compress=compress)


def local_inputs(spec: JobSpec, root: Path) -> dict[str, Upload]:
    """The inputs that a cloud can read only once they are uploaded, by their variables."""
    if not catalog.TARGETS[spec.target].cloud:
        return {}
    return {
        input_variable(name): scan(name, root / Path(place).expanduser())
        for name, place in spec.inputs.items()
        if "://" not in place
    }
