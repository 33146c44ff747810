"""The Google provider's settings that a job depends on, and Google's rules for names and labels."""

import re
from collections.abc import Iterator

import pulumi
import pulumi_gcp as gcp

from ..errors import ConfigError, Problem, remove_command, set_command
from ..plan import Plan
from ..rules import config_path
from ..runners.base import Json

# Of a resource's 64 labels, gpujob, Pulumi and Batch take some.
MOST_TAGS = 50


def region() -> str:
    problems = list(_secret_credentials())
    if not gcp.config.project:
        problems.append(
            Problem("gcp:project", "not set.", set_command("gcp:project", "PROJECT_ID"))
        )
    if not gcp.config.region:
        problems.append(Problem("gcp:region", "not set.", set_command("gcp:region", "us-central1")))
    if problems:
        raise ConfigError(problems)
    return str(gcp.config.region)


def identity() -> Json:
    """What a runner needs to act as the provider does. It reads the same variables itself."""
    config = pulumi.Config("gcp")
    return {
        "project": gcp.config.project,
        "key_file": config.get("credentials") or "",
        "impersonate": config.get("impersonateServiceAccount") or "",
        "delegates": config.get_object("impersonateServiceAccountDelegates") or [],
    }


def _secret_credentials() -> Iterator[Problem]:
    """`destroy` runs from the state alone, so a runner could get these only by storing them."""
    config = pulumi.Config("gcp")
    given = {
        "gcp:accessToken": (config.get("accessToken"), "GOOGLE_OAUTH_ACCESS_TOKEN"),
        "gcp:credentials": ("{" in (config.get("credentials") or ""), "GOOGLE_CREDENTIALS"),
    }
    for key, (is_secret, variable) in given.items():
        if is_secret:
            cause = "gpujob would have to keep this secret in the stack's state."
            yield Problem(key, cause, f"export it as {variable}, then {remove_command(key)}")


def short_name(plan: Plan, stem: str) -> str:
    """A name without the stack's: an account's has 30 characters, and a bucket's no "google"."""
    return f"{stem}-{plan.prefix.rpartition('-')[2]}"


def description(plan: Plan) -> str:
    """The owner's tags, for the kinds of resource that take no labels."""
    return " ".join(f"{key}={plan.tags[key]}" for key in ("gpujob-project", "gpujob-stack"))


def label_problems(plan: Plan) -> Iterator[Problem]:
    if len(plan.spec.tags) > MOST_TAGS:
        cause = f"there are {len(plan.spec.tags)}, and Google has room for {MOST_TAGS}."
        yield Problem("tags", cause, remove_command("tags.NAME"))
    for name, value in plan.spec.tags.items():
        key = config_path(["tags", name])
        rule = "at most 63 lowercase letters, digits, hyphens and underscores"
        if not (_is_label(name) and name[:1].isalpha()):
            yield Problem.unwanted(key, f"a Google label's name has {rule}, a letter first.")
        elif name.startswith(("goog-", "google-", "batch-")):
            yield Problem.unwanted(key, "Google reserves labels that begin like this.")
        elif not _is_label(value):
            cleaned = re.sub(r"[^\w-]+", "-", value.lower()).strip("-")[:63]
            yield Problem(key, f"a Google label's value has {rule}.", set_command(key, cleaned))


def _is_label(text: str) -> bool:
    return text == text.lower() and re.fullmatch(r"[\w-]{0,63}", text) is not None
