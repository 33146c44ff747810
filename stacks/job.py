"""`GpuJob`: the component that provisions a target, then submits and follows one job on it."""

import asyncio
import json
import os
from collections.abc import Callable
from dataclasses import replace

import pulumi

from . import announce, catalog, resume_check, state, waste
from .config import current_owner
from .errors import (
    ConfigError,
    GpuJobError,
    Problem,
    gpujob_command,
    pulumi_command,
    set_command,
    up_command,
    using_gpujob,
)
from .order import make_order
from .program import in_thread, stack_as_typed
from .resources import StoreGuard, Ticket, fingerprint_input
from .run import cost, gpu_usage, results
from .run.closing import close_store
from .run.failure import failure
from .run.life import Job, goes_on
from .run.mirror import Progress
from .run.report import Reporter
from .run.saving import UnsavedError
from .run.trail import Trail
from .run.view import View
from .runners import open_runner
from .runners.base import NO_EXIT_CODE, Json, Phase, Status, StoreGoneError
from .runners.folder import FileLog
from .spec import JobSpec
from .targets import make_plan, target_module


class JobFailedError(GpuJobError):
    """The job ended, and not with success."""


class GpuJob(pulumi.ComponentResource):
    """One job and all that it needs. Making it provisions; awaiting `run` runs it."""

    def __init__(
        self, name: str, spec: JobSpec, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        _require_lasting_state(spec)
        owner, before = current_owner(name), _state_before(spec)
        if known := before.site(name, spec.target):
            owner = replace(owner, first_stack=known.props.get("namedAfter", known.props["stack"]))
        plan = make_plan(spec, owner, compress=not pulumi.runtime.is_dry_run())
        resume_check.check(plan, before)
        super().__init__("gpujob:index:GpuJob", name, None, opts)
        self._plan = plan
        self._report = Reporter(spec.secret_values.values())
        self._progress = Progress.as_lines(self._report.say)
        self._announce()
        site = target_module(spec.target).provision(plan, pulumi.ResourceOptions(parent=self))
        place = {
            "target": spec.target,
            "stack": owner.stack,
            # As text, since Pulumi would turn its integers into floats.
            "address": pulumi.Output.json_dumps(site.address, sort_keys=True),
        }
        guard = StoreGuard(
            state.guard_name(name, spec.target),
            {
                **place,
                "store": site.anchors[0],
                "region": plan.region,
                "namedAfter": owner.named_after,
            },
            pulumi.ResourceOptions(parent=self, depends_on=site.resources),
        )
        self._ticket = Ticket(
            f"{name}-ticket",
            {
                **place,
                "fingerprint": fingerprint_input(plan.fingerprint, bool(spec.secret_values)),
                "summary": fingerprint_input(plan.summary, bool(spec.secret_values)),
                "anchors": site.anchors,
                "guarded": True,
            },
            pulumi.ResourceOptions(
                parent=self, depends_on=[*site.resources, guard], delete_before_replace=True
            ),
        )
        self._store_id = pulumi.Output.from_input(site.anchors[0])
        self.register_outputs({})

    async def run(self, on_outputs: Callable[[Json], None] = lambda _: None) -> Json:
        """Submit the job unless it has been, follow it unless `wait` is off, and return outputs.

        The outputs also go to `on_outputs` whenever they change, so that it has them when the job
        fails or the user presses Ctrl-C. A preview submits nothing and never fails here.
        """
        plan, loop = self._plan, asyncio.get_running_loop()
        outputs: Json = {}

        def publish(values: Json) -> None:
            if values != outputs:
                outputs.update(values)
                self._report.post(component=plan.owner.component, outputs=values)
                loop.call_soon_threadsafe(on_outputs, values)

        name, address = await self._ticket.id.future(), await self._ticket.address.future()
        if address and not pulumi.runtime.is_dry_run():
            await self._close_store_if_replaced(address)
        # With `--target`, Pulumi may have left the last job's ticket in place.
        current = await self._ticket.fingerprint.future() == plan.fingerprint
        blank = results.status_outputs(plan.spec.target, name or "", Status(Phase.WAITING), "")
        if pulumi.runtime.is_dry_run() or not (name and address and current):
            foreseen = self._foresee(name if current else None, blank)
            on_outputs(foreseen)
            return foreseen
        publish(blank)
        trail = Trail(plan.owner.job_folder(f".{plan.owner.component}-targets"), plan.spec.target)
        try:
            await in_thread(lambda: self._run(name, json.loads(address), publish))
        except GpuJobError as error:
            error.args = (f"{error}{trail.warning()}",)
            raise
        except asyncio.CancelledError:
            self._progress.interrupted = True
            raise
        trail.succeeded()
        return outputs

    async def _close_store_if_replaced(self, address: str) -> None:
        """With `--target`, Pulumi can replace the store and leave out its guard and the ticket."""
        anchors, store = await self._ticket.anchors.future(), await self._store_id.future()
        target, owner = await self._ticket.target.future(), self._plan.owner
        if anchors and store and target and anchors[0] != store:
            runner, say = open_runner(target, json.loads(address)), self._report.say
            folder = owner.root / "results"
            await in_thread(lambda: close_store(target, runner, folder, owner.stack, say))

    def _run(self, name: str, address: Json, publish: Callable[[Json], None]) -> None:
        plan, spec = self._plan, self._plan.spec
        runner, mask = open_runner(spec.target, address), self._report.mask
        job = Job(spec.target, name, runner, plan.owner.job_folder(name), self._progress, mask)
        relabelled = f"{set_command('run', _next_label(spec.run))} && {up_command()}"
        again = gpujob_command("run", "--again") if using_gpujob() else relabelled
        try:
            record = job.record()
            if record:
                if self._report.feed:
                    View(FileLog(job.folder / "job.log"), self._report.say, mask=mask).finish()
                self._report.say(f"Job {name} has already run. To run it again: {again}")
            else:
                record = self._submit_and_follow(job, address, publish)
        except StoreGoneError as error:
            # Only a new fingerprint brings a lost folder back, so `--again` would not do.
            fix = f"{pulumi_command('refresh')} && {relabelled}"
            raise GpuJobError(f"{error} To run a new job: {fix}") from None
        except UnsavedError as error:
            raise GpuJobError(mask(error.with_advice())) from None
        if record is None:
            return
        publish(self._outputs(record))
        for notice in results.notices(record) + results.result_notices(record, mask):
            self._report.say(notice)
        if advice := waste.advice(plan, record):
            self._report.say(advice)
        crlf = [name for part in (plan.code, plan.build) if part for name in part.crlf_scripts]
        if message := failure(record, job.folder, crlf, mask):
            raise JobFailedError(f"{self._report.mask(message)}\nTo run it again: {again}")

    def _submit_and_follow(
        self, job: Job, address: Json, publish: Callable[[Json], None]
    ) -> Json | None:
        plan, report = self._plan, self._report
        order = make_order(plan, address, job.name)
        if failed_build := job.build(order, report.say, report.full_lines):
            return failed_build
        try:
            is_new = job.submit(order, report.say)
        except GpuJobError as error:
            if not isinstance(error, StoreGoneError) and job.may_be_active():
                error.args = (f"{error}\n{goes_on(job.name)}",)
            raise
        if plan.target.cloud:  # a local job is never retried, and its request holds secrets
            job.keep_request(order)
        live_usage = gpu_usage.Live(job.runner.store, job.name)

        def on_status(status: Status) -> None:
            price = cost.price_of(plan.prices, status.machine)
            machines = plan.parallelism * plan.spec.nodes
            spent = price and price.usd * cost.machine_seconds(status, machines) / 3600
            reason = report.mask.quoted(status.reason)
            gpu = live_usage.read() if report.feed and status.phase is Phase.RUNNING else {}
            facts = {"phase": status.phase, "reason": reason, "spent": spent, "gpuUsage": gpu}
            report.post(status=facts)
            publish(job.outputs(status) | {"status": "SUBMITTED", "exitCode": NO_EXIT_CODE})

        submitted, wait = f"Job {job.name} is submitted.", gpujob_command("wait")
        with job.left_running_on_error():
            on_status(status := job.status())
            if plan.spec.wait:
                report.say(f"{submitted} Ctrl-C leaves it running; `{wait}` follows it again.")
            elif is_new or not status.phase.ended:
                late = " It may start late: nothing holds it to startTimeout." * bool(plan.machines)
                report.say(f"{submitted} `{wait}` follows it and saves it.{late}")
                return None
            return job.follow(order, report.say, on_status, report.full_lines)

    def _outputs(self, record: Json) -> Json:
        owner = self._plan.owner
        # Relative, so that every checkout shows the same outputs.
        folder = owner.job_folder(record["outputs"]["jobId"]).relative_to(owner.root)
        return results.public_outputs(record, folder, self._report.mask)

    def _foresee(self, name: str | None, blank: Json) -> Json:
        """A preview's outputs: those of the saved job if it stands, and otherwise unknown."""
        if name and (record := results.saved(self._plan.owner.job_folder(name))):
            return self._outputs(record)
        unknown = pulumi.Output.from_input(pulumi.output.UNKNOWN)
        return dict.fromkeys(blank, unknown) | {"target": blank["target"]}

    def _announce(self) -> None:
        if lines := announce.summary(self._plan):
            pulumi.log.info("\n".join(lines), self)
        for warning in announce.warnings(self._plan):
            pulumi.log.warn(self._report.mask(str(warning)), self)


def _state_before(spec: JobSpec) -> state.State:
    # Reading it takes a moment, and no local resource is named after the stack.
    if spec.resume or catalog.TARGETS[spec.target].cloud:
        try:
            return state.before_update(stack_as_typed(), with_secrets=bool(spec.resume))
        except GpuJobError as error:
            pulumi.log.warn(f"{error}\nSo a renamed stack fails, and `resume` sees only results/.")
    return state.State({})


def _next_label(label: str) -> str:
    stem = label.rstrip("0123456789")
    return f"{stem}{int(label.removeprefix(stem) or 1) + 1}"


def _require_lasting_state(spec: JobSpec) -> None:
    # Set by the `pulumi` launcher when nobody is logged in and the state is in `.state/`.
    if spec.target != "local" and os.environ.get("GPUJOB_SCRATCH_STATE"):
        cause = (
            f"{spec.target} needs your own Pulumi login. Without one the state is in .state/, "
            "and losing that folder would leave resources that nothing can destroy. "
            "With --local, a login needs no account and keeps the state in your home folder."
        )
        raise ConfigError([Problem("target", cause, pulumi_command("login", on_stack=False))])
