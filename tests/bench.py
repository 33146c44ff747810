"""`make bench`: each speed target as a ratio between two things measured in this run."""

import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from gpujob.run.pack import pack
from tests.project import Project
from tests.rig.environment import isolated

ROUNDS = 13  # with five, a shared machine moves the ratio of two `up`s by more than 0.2
# Runs one local job in a process of its own, and prints that process's peak memory.
_FOLLOW = """
import json, resource, sys
from pathlib import Path
from tests.contract import Jobs
jobs = Jobs("local", {"folder": sys.argv[1]}, Path(sys.argv[1]))
jobs.start(**json.loads(sys.argv[2])).finish()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
_TWO_COMMANDS = """
import typer
app = typer.Typer()
for name in ("one", "two"):
    app.command(name)(lambda: None)
app()
"""


def medians(*actions):
    """Seconds for each action. They take turns, so a busy machine slows all alike."""
    times = [[] for _ in actions]
    for _ in range(ROUNDS + 1):
        for action, seconds in zip(actions, times, strict=True):
            began = time.perf_counter()
            action()
            seconds.append(time.perf_counter() - began)
    return [statistics.median(seconds[1:]) for seconds in times]  # the first fills the caches


def up_of_true(scratch):
    env = isolated(scratch)

    def projects(name):
        made = [f"{name}{number}" for number in range(ROUNDS + 1)]
        return [Project(scratch / stack, env, stack, list_packages=True) for stack in made]

    jobs, empties = projects("job"), projects("empty")
    for job, empty in zip(jobs, empties, strict=True):
        job.configure(target="local", command="true")
        (empty.folder / "__main__.py").write_text("import pulumi\n")

    def ups():
        sides = iter(jobs), iter(empties)
        return medians(*(lambda side=side: next(side).pulumi("up", "--yes") for side in sides))

    yield "a stack's first `up` of `true` / an empty program's", *ups(), "s", 1.5
    for job in jobs:
        job.configure(target="local", command="true", run=2)
    yield "an `up` that first stops and tidies an earlier job / the same", *ups(), "s", math.inf


def long_logs(scratch):
    project, labels = Project(scratch / "logs", isolated(scratch), list_packages=True), count()
    command = "seq -f 'step %.0f of a long training run, loss 0.123456' {}".format

    def up(lines):
        project.configure(target="local", command=command(lines), run=next(labels))
        project.up()

    times = medians(lambda: up(10**5), lambda: up(10**6))
    with (project.results() / "job.log").open("rb") as log:
        assert sum(1 for _ in log) == 10**6
    yield "1,000,000 log lines / 100,000", *reversed(times), "s", 10
    peaks = [peak_memory(scratch, command=command(lines)) for lines in (10**6, 10**5)]
    yield "the same, the follower's peak memory", *peaks, "MiB", 1.1


def peak_memory(scratch, **keys):
    peak = int(subprocess.check_output([sys.executable, "-c", _FOLLOW, scratch, json.dumps(keys)]))
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def many_tasks(scratch):
    peaks = [peak_memory(scratch, command="true", tasks=n, parallelism=8) for n in (1000, 100)]
    yield "peak memory following 1,000 local tasks / 100", *peaks, "MiB", 10


def packing(scratch):
    code, words = scratch / "code", Path(os.__file__).read_text().split()
    choose = random.Random(0).choices
    for index in range(10_000):
        (code / str(index % 100)).mkdir(parents=True, exist_ok=True)
        (code / str(index % 100) / f"{index}.py").write_text(" ".join(choose(words, k=300)))
    tar = ["tar", "czf", scratch / "code.tar.gz", "-C", code, "."]
    times = medians(lambda: pack(code), lambda: subprocess.run(tar, check=True))
    yield "packing 10,000 files / `tar czf`", *times, "s", 3


def help_text(scratch):
    env = isolated(scratch)
    commands = [f"{sys.prefix}/bin/gpujob"], [sys.executable, "-c", _TWO_COMMANDS]
    runs = (lambda c=c: subprocess.check_output([*c, "--help"], env=env) for c in commands)
    yield "`gpujob --help` / a two-command typer app's", *medians(*runs), "s", 1.5


def main():
    missed = False
    for measure in (up_of_true, long_logs, many_tasks, packing, help_text):
        with tempfile.TemporaryDirectory() as scratch:
            for name, ours, baseline, unit, limit in measure(Path(scratch)):
                ratio = ours / baseline
                missed |= ratio > limit
                figures = f"{ours:.2f} {unit} / {baseline:.2f} {unit} = {ratio:.2f}"
                print(f"{name}: {figures}, limit {limit}{': MISSED' * (ratio > limit)}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
