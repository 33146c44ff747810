"""Runs one local job, detached from Pulumi: enforces its timeout and records each task's outcome.

It is started as a script, with the job's folder and a lock that it holds for as long as it lives.
"""

import ctypes
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

Json = dict[str, Any]

# Every process of a job inherits this variable, which is how they are found after a double fork.
MARK = "GPUJOB_JOB_ID"
GRACE_SECONDS = 10
_PR_SET_CHILD_SUBREAPER = 36


def stop_processes(marks: dict[str, str]) -> None:
    """End all with these variables, and their children: SIGTERM, then SIGKILL after the grace."""
    deadline = time.monotonic() + GRACE_SECONDS
    warned: set[psutil.Process] = set()
    while processes := _processes(marks):
        late = time.monotonic() > deadline
        for process in processes if late else processes - warned:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL if late else signal.SIGTERM)
        if time.monotonic() > deadline + GRACE_SECONDS:
            return  # stuck in the kernel, or another user's after `sudo`
        warned |= processes
        time.sleep(0.05)


def _processes(marks: dict[str, str]) -> set[psutil.Process]:
    found, alive = set(), set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process not in found and marks.items() <= process.environ().items():
                found |= {process, *process.children(recursive=True)}
    for process in found - {psutil.Process()}:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive.add(process)
    return alive


def stop_container(task: Json) -> None:
    """A container's processes are its engine's children, not ours."""
    for argv in task["stop"]:
        subprocess.run(argv, capture_output=True, check=False)


class Supervisor:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.request = json.loads((folder / "request.json").read_bytes())
        self.a_node_failed = threading.Event()
        self.env = dict(os.environ)
        if self.request["together"]:
            with socket.create_server(("127.0.0.1", 0)) as probe:  # two jobs may share a machine
                self.env["PET_MASTER_PORT"] = str(probe.getsockname()[1])

    def run(self) -> None:
        sampler = self._start_sampler()
        with ThreadPoolExecutor(self.request["parallelism"]) as pool:
            list(pool.map(self._run_task, range(len(self.request["tasks"]))))
        if sampler:
            with suppress(OSError):
                os.killpg(sampler.pid, signal.SIGKILL)  # a hung nvidia-smi gets no grace
        stop_processes({MARK: self.folder.name})

    def _start_sampler(self) -> subprocess.Popen[bytes] | None:
        task = self.request["tasks"][0]
        # A container gets all the GPUs. Any other job may be held to some of them.
        visible = None if task["stop"] else (self.env | task["env"]).get("CUDA_VISIBLE_DEVICES")
        if "sampler" not in self.request or visible == "":
            return None
        argv = [*self.request["sampler"], *([f"--id={visible}"] if visible else [])]
        return subprocess.Popen(argv, stderr=subprocess.DEVNULL, start_new_session=True)

    def _run_task(self, index: int) -> None:
        task = self.request["tasks"][index]
        if self._is_stopped():
            self._note(index, phase="CANCELLED")
            return
        self._note(index, phase="RUNNING", started_at=time.time())
        try:
            outcome = self._wait(self._start(task), task)
        except (OSError, tarfile.TarError) as error:
            outcome = {"phase": "FAILED", "reason": f"It could not be started: {error}."}
        self._note(index, **outcome, ended_at=time.time())
        if outcome["phase"] != "SUCCEEDED" and self.request["together"]:
            self.a_node_failed.set()
        if len(self.request["tasks"]) > 1:  # a sweep would otherwise keep a copy for each task
            shutil.rmtree(task["app"], ignore_errors=True)

    def _start(self, task: Json) -> subprocess.Popen[bytes]:
        for folder in (Path(task["app"]), Path(task["outputs"]), Path(task["log"]).parent):
            folder.mkdir(parents=True, exist_ok=True)
        if self.request["code"]:
            with tarfile.open(self.request["code"]) as archive:
                archive.extraction_filter = lambda member, _: member  # packed by us, a moment ago
                archive.extractall(task["app"])
        if task["stop"]:  # the image's user may be anyone
            for path in (task["app"], task["outputs"]):
                _let_anyone_write(Path(path))
        with Path(task["log"]).open("ab") as log:
            # Through `sh`, a missing program gives the message and exit code of a container.
            return subprocess.Popen(
                ["/bin/sh", "-c", 'exec "$@"', "gpujob", *task["argv"]],
                cwd=task["app"],
                env=self.env | task["env"] | {"PWD": task["app"]},
                stdout=log,
                stderr=log,
                start_new_session=True,  # a script's `kill 0` must not reach the supervisor
            )

    def _wait(self, process: subprocess.Popen[bytes], task: Json) -> Json:
        deadline = time.time() + self.request["timeout"]
        outcome: Json = {"phase": "CANCELLED"}
        while not self._is_stopped():
            with suppress(subprocess.TimeoutExpired):
                return _exited(process.wait(0.1))
            if time.time() > deadline:
                reason = f"It ran for longer than timeout, {self.request['timeout']}s."
                outcome = {"phase": "TIMED_OUT", "exit_code": 124, "reason": reason}
                break
        stop_container(task)
        stop_processes({MARK: self.folder.name, "GPUJOB_PART": task["env"]["GPUJOB_PART"]})
        return outcome

    def _is_stopped(self) -> bool:
        asked = (self.folder / "stop").exists() or not self.folder.exists()
        return asked or self.a_node_failed.is_set()

    def _note(self, index: int, **facts: object) -> None:
        with suppress(FileNotFoundError), (self.folder / "tasks.jsonl").open("ab", 0) as file:
            file.write(json.dumps({"index": index, **facts}).encode() + b"\n")


def _let_anyone_write(folder: Path) -> None:
    for path in (folder, *folder.rglob("*")):
        with suppress(OSError):  # another node's container may own it, or have removed it
            if not path.is_symlink():
                path.chmod(path.stat().st_mode | (0o777 if path.is_dir() else 0o666))


def _exited(code: int) -> Json:
    if code >= 0:
        return {"phase": "FAILED" if code else "SUCCEEDED", "exit_code": code}
    reason = f"It was ended by a signal: {signal.strsignal(-code)}."
    return {"phase": "FAILED", "exit_code": 128 - code, "reason": reason}


def main(folder: Path) -> None:
    supervisor = Supervisor(folder)
    (folder / "started").touch()
    if os.fork():  # the caller waits for the parent alone, and leaves no zombie
        os._exit(0)
    if sys.platform == "linux":  # adopt orphans, so that even one with no MARK is found
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: (folder / "stop").touch())
    supervisor.run()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
