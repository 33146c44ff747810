"""What every service and every bucket must offer.

A call that the user can fix (credentials, a denied action, a refused request) raises
`GpuJobError` with the cause and the fix. Throttling and other passing faults are retried inside.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import IO, Any

from ..errors import GpuJobError

Json = dict[str, Any]

NO_EXIT_CODE = -1


class StoreGoneError(GpuJobError):
    """The bucket itself does not exist."""

    def __init__(self, uri: str) -> None:
        super().__init__(f"{uri}, which holds this stack's jobs, does not exist.")


class ReplyLostError(GpuJobError):
    """A submission may or may not have reached the service."""


@dataclass(frozen=True)
class JobKeys:
    """Where one job's files lie in the store. This layout is a stored format."""

    name: str

    def file(self, file: str) -> str:
        return f"jobs/{self.name}/{file}"

    @property
    def outputs(self) -> str:
        """The prefix behind `$GPUJOB_OUTPUT_DIR`."""
        return self.file("outputs/")

    @property
    def log(self) -> str:
        return self.file("job.log")

    def task_log(self, index: int) -> str:
        return self.file(f"logs/{index}.log")

    @property
    def scripts(self) -> str:
        """The prefix of gpujob's own scripts, which are too long for some services' requests."""
        return self.file("scripts/")

    @property
    def job_script(self) -> str:
        """The job's variables and command, as shell."""
        return self.scripts + "job.sh"

    @property
    def gpu_samples(self) -> str:
        return self.file("gpu/")

    @property
    def cancelled(self) -> str:
        """Forbids any further submission, and holds the reason."""
        return self.file("cancelled")


@dataclass(frozen=True)
class StoredFile:
    """One entry of a store's listing."""

    key: str
    size: int
    version: str
    """It changes whenever the content does: an ETag, a generation or a modification time."""
    checksum: str = ""
    """In the store's own form, if the listing gives one."""
    link: str = ""
    """Where it leads, if it is a symbolic link. A link has no content to download."""
    behind_link: bool = False
    """The entry is a link to a file, and these facts are that file's."""


class Store(ABC):
    """The stack's bucket. Every call raises `StoreGoneError` when there is no such bucket."""

    @abstractmethod
    def uri(self, key: str) -> str:
        """The key's `s3://` or `gs://` address, or its path."""

    @abstractmethod
    def read(self, key: str) -> bytes | None:
        """A small object's content, or None where there is none."""

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Write a small object unless it exists, atomically. True when this call wrote it."""

    @abstractmethod
    def upload(self, key: str, file: IO[bytes]) -> None:
        """Write an object of any size from a seekable file, in flat memory."""

    @abstractmethod
    def download(self, file: StoredFile, path: Path, progress: Callable[[int], None]) -> None:
        """Copy this version of an object to `path`, whose folder exists, in flat memory.

        It continues an earlier call for the same version and path that was cut off, and may keep
        notes for that in files whose names begin with the name of `path`. `progress` gets each
        number of bytes that arrive, from any thread. The caller checks the copy with `matches`.
        """

    @abstractmethod
    def matches(self, file: StoredFile, path: Path) -> bool | None:
        """Whether `path` has the object's size and checksum.

        None means that the size is right, and that the store has no checksum to compare.
        """

    @abstractmethod
    def files(self, prefix: str) -> Iterator[StoredFile]:
        """The objects whose keys begin with `prefix`, without the empty ones that mark folders."""

    @abstractmethod
    def folders(self, prefix: str) -> Iterator[str]:
        """The names of the folders directly below `prefix`, which ends in a slash."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove an object, if it exists."""

    @abstractmethod
    def list(self, prefix: str) -> Iterator[str]:
        """The keys that begin with `prefix`."""

    def exists(self, key: str) -> bool:
        return key in self.list(key)

    @abstractmethod
    def locate(self, uri: str) -> tuple["Store", str]:
        """The bucket and the key behind a URI of this kind, reached with the same credentials."""

    @abstractmethod
    def copy(self, key: str, destination: "Store", destination_key: str) -> None:
        """Copy an object to a store of this kind, without passing it through this machine."""


class Phase(StrEnum):
    WAITING = "WAITING"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMED_OUT = "TIMED_OUT"

    @property
    def ended(self) -> bool:
        return self not in (Phase.WAITING, Phase.RUNNING)


@dataclass(frozen=True)
class Status:
    """What the service says of a job's latest attempt. Times are seconds since the epoch."""

    phase: Phase
    reason: str = ""
    """Why it waits, or why it ended badly: the service's words, then the fix."""
    exit_code: int = NO_EXIT_CODE
    attempt: int = 1
    """The highest `attempt` given to `submit`. A service's own retries don't raise it."""
    machine_lost: bool = False
    """It failed through its machine, and the service won't retry it: the follower may."""
    too_early: bool = False
    """It ended before it ran, for want of a machine or of a grant that is still spreading.

    The follower submits it again until `startTimeout`, which costs no retry.
    """
    free_attempts: int = 0
    """How many of its attempts ended too early."""
    waiting_since: float | None = None
    """When the present wait for a machine began, which `startTimeout` counts from."""
    started_at: float | None = None
    ended_at: float | None = None
    task_counts: dict[Phase, int] = field(default_factory=dict)
    """How many of an array's tasks are in each phase. The array runs while any of them does."""
    failed_tasks: dict[int, int] = field(default_factory=dict)
    """Once it has ended: the exit code of each task or node that failed or timed out, by index."""
    task_seconds: float | None = None
    """The sum of an array's run times, where the service tells them."""
    machine: str = ""
    log_location: str = ""
    log_url: str = ""
    log_command: str = ""
    console_url: str = ""


class Log(ABC):
    """A job's output over all its attempts, as bytes that include the line ends."""

    @abstractmethod
    def fresh(self) -> Iterator[bytes]:
        """What has arrived since the last call, for the live view. Never waits for more.

        Of an array or several nodes, it gives the first one's.
        """

    def rest(self) -> Iterator[bytes]:
        """All that `fresh` has not given, where it gives only so much at a time. Ends the view."""
        return self.fresh()

    @abstractmethod
    def whole(self) -> Iterator[bytes]:
        """Every line once and in order. Called after the job's end, it waits for late lines."""

    @abstractmethod
    def of_task(self, index: int) -> Iterator[bytes]:
        """As `whole`, for one task of an array or one of several nodes. Called for each in turn."""


class Runner(ABC):
    """One service's jobs, known by name. Made from the address that its target provisioned."""

    store: Store
    poll_seconds: float = 2
    settle_seconds: float = 0
    """How long a submitted job may stay hidden from `find`.

    Zero means that `submit` is idempotent for a name and an attempt, so it can simply be repeated.
    """

    @abstractmethod
    def submit(self, name: str, request: Json, attempt: int) -> None:
        """Start an attempt and return at once. Raise `ReplyLostError` when unsure that it did."""

    @abstractmethod
    def find(self, name: str) -> Status | None:
        """The job's status, or None when neither the service nor the store knows of it."""

    @abstractmethod
    def log(self, name: str) -> Log:
        """The job's log from its start, which may not exist yet."""

    @abstractmethod
    def cancel(self, name: str) -> None:
        """Stop every attempt and wait until none runs. The job or the store may be gone."""

    def links(self, name: str) -> Mapping[str, str]:
        """The links among a job's outputs that its store can't list, each with where it leads.

        The keys are paths below the job's outputs, so task 3's begin with `3/`.
        """
        return {}

    def builder(self) -> "Builder | None":
        """What builds this stack's images, if its address has a registry."""
        return None

    def release(self, name: str) -> None:  # noqa: B027 (most services keep nothing)
        """Remove what the service still keeps of a stopped job whose results are saved."""


class Builder(Runner):
    """Runs an image's build as a job, so that it is submitted, followed and stopped like one."""

    @abstractmethod
    def has_image(self, image: str) -> bool:
        """Whether the registry holds this `name:tag`."""
