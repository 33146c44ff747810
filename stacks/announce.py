"""What a preview says of a plan: what will run where, its price, and what looks wrong."""

from collections.abc import Iterator, Sequence

from . import command
from .checks import worst_case
from .errors import Problem
from .plan import Plan
from .run import cost
from .run.pack import Bundle
from .sizing import describe

_MOST_NAMES = 5


def summary(plan: Plan) -> list[str]:
    lines = [f"Code: {plan.code}."] if plan.spec.code else []
    lines += [f"Build context: {plan.build}."] if plan.spec.build else []
    lines += [f"Input {upload.name}: {upload}." for upload in plan.uploads.values()]
    if plan.spec.resume:
        lines.append(f"Resume: the job starts with the outputs of job {plan.spec.resume}.")
    for machine in plan.machines:
        price = plan.prices.get(machine.name)
        rate = cost.describe(price) if price else "no price in the catalogue"
        lines.append(f"Machine: {describe(machine)}, {rate}.")
    if plan.worst_case:
        lines.append(worst_case(plan))
    return lines


def warnings(plan: Plan) -> list[Problem]:
    """What doesn't stop the job, since the user may mean it."""
    found = list(command.warnings(plan.spec.command or ""))
    if plan.install:
        found += plan.install.requirements.warnings
    for key, bundle in (("code", plan.code), ("build", plan.build)):
        if bundle and getattr(plan.spec, key):
            found += _of_folder(key, bundle, stays_here=not plan.target.cloud)
    return found


def _of_folder(key: str, bundle: Bundle, stays_here: bool) -> Iterator[Problem]:
    if bundle.credentials:
        goes = "are copied with the job" if stays_here else "are uploaded to the stack's bucket"
        cause = f"these files look like credentials, and {goes}: {_some(bundle.credentials)}."
        fix = f"give the job their values as `secrets`, and list them {bundle.ignore_advice}"
        yield Problem(key, cause, fix)
    if scripts := bundle.crlf_scripts:
        cause = f"Linux can't run scripts with Windows (CRLF) line endings: {_some(scripts)}."
        yield Problem(key, cause, "save them with LF line endings")


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
