"""From a plan and what was provisioned for it, to all that running its job takes."""

from .plan import Plan
from .run.follow import Limits
from .run.life import ImageOrder, Order, build_name
from .run.notes import Notes
from .runners.base import JobKeys, Json
from .targets import target_module


def make_order(plan: Plan, address: Json, name: str) -> Order:
    spec, module = plan.spec, target_module(plan.spec.target)
    image = None
    if plan.build:
        request = module.image_request(plan, address, build_name(name))
        image = ImageOrder(
            plan.image_in(address["registry"]), request, plan.build, bool(plan.install)
        )
    notes = Notes(
        prices=plan.prices,
        tasks=spec.task_count,
        nodes=spec.nodes,
        parallelism=plan.parallelism,
        matrix={variable: list(values) for variable, values in spec.matrix.items()},
        outputs_uri=plan.outputs_uri(name),
        resumed_from=spec.resume,
    )
    limits = Limits(spec.start_timeout, plan.attempts)
    request = module.build_request(plan, address, name)
    keys = JobKeys(name)
    scripts = {keys.scripts + script.name: script.read_bytes() for script in module.SCRIPTS}
    if plan.target.cloud:
        scripts[keys.job_script] = plan.job_script.encode()
    uploads = list(plan.uploads.values())
    return Order(request, limits, notes, plan.code, image, scripts, uploads)
