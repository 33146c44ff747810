"""The dynamic resources: a job's ticket, a store's guard, and the local stand-in for a bucket.

The state names each provider by module and class, so those names, like the resources' properties,
are a stored format. Imports here are few: every `up` loads this file in a second process.
"""

import functools
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource, ResourceProvider, UpdateResult

from . import changes
from .errors import STACK_VARIABLE, GpuJobError
from .naming import mint_job_name

if TYPE_CHECKING:
    from .run.life import Job

Props = dict[str, Any]

_RESULTS = Path("results")  # Pulumi starts a provider in the project's folder


def _changed(olds: Props, news: Props, *keys: str) -> list[str]:
    return [key for key in keys if olds.get(key) != news.get(key)]


def fingerprint_input(fingerprint: str, covers_secrets: bool) -> pulumi.Input[str]:
    """A short secret could be guessed from its hash, so such a hash is a secret too."""
    return pulumi.Output.secret(fingerprint) if covers_secrets else fingerprint


@functools.cache  # Pulumi may ask for one difference twice
def _say(text: str) -> None:
    print(text, flush=True)


@contextmanager
def _speaking_to_the_user(props: Props) -> Iterator[None]:
    os.environ.setdefault(STACK_VARIABLE, props["stack"])  # for the commands in messages
    try:
        yield
    except GpuJobError as error:
        sys.tracebacklimit = 0  # Pulumi prints a provider's exception with its traceback
        raise GpuJobError(str(error)) from None


class TicketProvider(ResourceProvider):
    """A job's name enters the state before the job exists, so `destroy` can always find it."""

    serialize_as_secret_always = False

    def create(self, props: Props) -> CreateResult:
        return CreateResult(mint_job_name(props["stack"]), props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> DiffResult:
        replaces = _changed(_olds, _news, "fingerprint", "anchors")
        if replaces:
            _say(f"{_fate(_job(_id, _olds))} Changed: {_what_changed(_olds, _news)}.")
        updates = _changed(_olds, _news, "address", "summary", "guarded")
        # By default Pulumi would start the new job beside the old one.
        return DiffResult(bool(replaces or updates), replaces, delete_before_replace=True)

    def update(self, _id: str, _olds: Props, _news: Props) -> UpdateResult:
        return UpdateResult(_news | {"stack": _olds["stack"]})

    def delete(self, _id: str, _props: Props) -> None:
        from .run import closing

        with _speaking_to_the_user(_props):
            job = _job(_id, _props)
            closing.close_job(job, _say)
            if not _props.get("guarded"):  # the first release made no guard
                closing.close_store(job.target, job.runner, _RESULTS, _props["stack"], _say)


def _job(name: str, props: Props) -> "Job":
    from .run import job_folder
    from .run.life import Job
    from .run.mirror import Progress
    from .runners import open_runner

    runner = open_runner(props["target"], json.loads(props["address"]))
    folder = job_folder.find(_RESULTS.absolute(), props["stack"], name)
    return Job(props["target"], name, runner, folder, Progress.as_lines(_say))


def _fate(job: "Job") -> str:
    if job.may_be_active():
        return f"Job {job.name} has not ended, and this update STOPS it to run a new job."
    return f"A new job takes the place of job {job.name}, which is not running."


def _what_changed(olds: Props, news: Props) -> str:
    if olds["fingerprint"] == news["fingerprint"]:
        return "the bucket or the machines that the job uses"
    if "summary" not in olds:
        return "the config or the code"
    named = changes.describe(olds["summary"], news["summary"])
    return named or "a secret's value, a file of credentials, or an empty folder in the code"


class Ticket(Resource, module="gpujob", name="Ticket"):
    """Its id is the job's name. Replacing or deleting it stops the job."""

    fingerprint: pulumi.Output[str]
    address: pulumi.Output[str]
    anchors: pulumi.Output[list[str]]
    target: pulumi.Output[str]

    def __init__(self, name: str, props: pulumi.Inputs, opts: pulumi.ResourceOptions) -> None:
        super().__init__(TicketProvider(), name, dict(props), opts)


class StoreGuardProvider(ResourceProvider):
    """Pulumi deletes a guard before its store, and keeps the store if that fails."""

    serialize_as_secret_always = False

    def create(self, props: Props) -> CreateResult:
        return CreateResult(secrets.token_hex(4), props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> DiffResult:
        if _olds["region"] and _changed(_olds, _news, "namedAfter"):  # only a cloud has a region
            with _speaking_to_the_user(_news):
                raise GpuJobError(
                    f"This stack was renamed from {_olds['namedAfter']}, and the program could not "
                    "read that from the state. Its job and its bucket are as they were. Try again "
                    "with the Pulumi CLI, or give the stack its first name back."
                )
        replaces = _changed(_olds, _news, "store")
        updates = _changed(_olds, _news, "target", "address", "stack", "namedAfter", "region")
        return DiffResult(bool(replaces or updates), replaces)

    def update(self, _id: str, _olds: Props, _news: Props) -> UpdateResult:
        names = {*_olds.get("formerNames", ()), _olds["stack"]} - {_news["stack"]}
        return UpdateResult(_news | {"formerNames": sorted(names)})

    def delete(self, _id: str, _props: Props) -> None:
        from .run import closing
        from .runners import open_runner

        with _speaking_to_the_user(_props):
            runner = open_runner(_props["target"], json.loads(_props["address"]))
            closing.close_store(_props["target"], runner, _RESULTS, _props["stack"], _say)


class StoreGuard(Resource, module="gpujob", name="StoreGuard"):
    """Lives as long as one store. Deleting it stops and saves every job there."""

    def __init__(self, name: str, props: pulumi.Inputs, opts: pulumi.ResourceOptions) -> None:
        super().__init__(StoreGuardProvider(), name, dict(props), opts)


class FolderProvider(ResourceProvider):
    """Lives outside the checkout, as a bucket does, so that every checkout sees the same jobs."""

    serialize_as_secret_always = False

    def create(self, props: Props) -> CreateResult:
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        folder = home.absolute() / "gpujob" / f"{props['prefix']}-{secrets.token_hex(4)}"
        self.update(str(folder), {}, props)
        return CreateResult(str(folder), props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> DiffResult:
        # Only a new job may bring back a lost folder: in an empty one the old job would run again.
        return DiffResult(bool(_changed(_olds, _news, "fingerprint")))

    def update(self, _id: str, _olds: Props, _news: Props) -> UpdateResult:
        try:
            Path(_id).mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            sys.tracebacklimit = 0
            raise GpuJobError(f"{error}. Set XDG_STATE_HOME to a folder you can write.") from None
        return UpdateResult(_news)

    def delete(self, _id: str, _props: Props) -> None:
        if Path(_id).exists():
            # Renamed first, so that a process left by a killed `up` can't write it back.
            shutil.rmtree(Path(_id).rename(f"{_id}.deleted"), ignore_errors=True)


class Folder(Resource, module="gpujob", name="Folder"):
    """Its id is its path."""

    def __init__(
        self, name: str, prefix: str, fingerprint: pulumi.Input[str], opts: pulumi.ResourceOptions
    ) -> None:
        props = {"prefix": prefix, "fingerprint": fingerprint}
        super().__init__(FolderProvider(), name, props, opts)
