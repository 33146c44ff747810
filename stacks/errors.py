"""Errors that the user reads: each names the cause and the fix, and needs no traceback."""

import difflib
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

NAMESPACE = "gpujob"


class GpuJobError(Exception):
    """Something that the user can mend."""


@dataclass(frozen=True)
class Problem:
    """One setting that is wrong."""

    key: str
    """As `pulumi config --path` spells it: `timeout`, `env.TOKEN`, `aws:region`."""
    cause: str
    fix: str

    @classmethod
    def unwanted(cls, key: str, cause: str) -> "Problem":
        """One that removing the key mends."""
        return cls(key, cause, remove_command(key))

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}\n    fix: {self.fix}"


class ConfigError(GpuJobError):
    """Every problem of a job's settings, in one message."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))
        count = "1 problem" if len(self.problems) == 1 else f"{len(self.problems)} problems"
        lines = "\n".join(f"  {problem}" for problem in self.problems)
        super().__init__(f"The stack's config has {count}:\n{lines}")


def set_command(key: str, value: object) -> str:
    """The command that gives a config key this value."""
    dashes = ["--"] if str(value).startswith("-") else []
    return _config_command(["set"], key, dashes, [str(value)])


def set_secret_command(key: str) -> str:
    """The command that asks for a key's value, which so stays out of the shell's history."""
    return _config_command(["set", "--secret"], key)


def remove_command(key: str) -> str:
    """The command that removes a config key."""
    return _config_command(["rm"], key)


def _config_command(
    verb: list[str], key: str, flags: Sequence[str] = (), values: Sequence[str] = ()
) -> str:
    # Without a namespace Pulumi takes the project's, which is `gpujob` only in this repository.
    full_key = key if re.match(r"[^.\[]+:", key) else f"{NAMESPACE}:{key}"
    path = ["--path"] if re.search(r"[.\[]", key) else []
    return shlex.join(["pulumi", "config", *verb, *path, *flags, full_key, *values])


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return by_lowercase[matches[0]] if matches else None
