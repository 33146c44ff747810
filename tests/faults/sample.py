"""A seeded part of the sweep, as a test."""

import random

from .commands import COMMANDS
from .rounds import play, record


def check_sample(site, count):
    """Of each command, `count` faults of the store or the log, and as many of the disk."""
    problems = []
    for name in COMMANDS:
        faults, chance = record(site, name), random.Random(0)
        on_disk = [fault for fault in faults if fault.operation.startswith("disk")]
        others = [fault for fault in faults if fault not in on_disk]
        chosen = chance.sample(on_disk, count) + chance.sample(others, count)
        problems += [f"{name}: {fault}: {why}" for fault, why in play(site, name, chosen).items()]
    assert not problems, "\n\n".join(problems)
