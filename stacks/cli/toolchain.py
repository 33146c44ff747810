"""Put a `pulumi` command in the virtual environment: the user's own Pulumi, or conda-forge's."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from ..errors import GpuJobError

OLDEST = "3.125"
PACKAGES = [f"pulumi-core>={OLDEST}", f"pulumi-sdk-python>={OLDEST}"]
LAUNCHER = Path(sys.prefix, "bin", "pulumi")
_TEMPLATE = Path(__file__).with_name("launcher.sh")


def pulumi() -> Path:
    """The `pulumi` to run, installed first if need be."""
    if not LAUNCHER.exists():
        install()
    return LAUNCHER


def install() -> None:
    if sys.prefix == sys.base_prefix:
        raise GpuJobError(
            "gpujob needs a virtual environment, where it keeps Pulumi. "
            "Make one with `python3 -m venv .venv`, activate it, and install gpujob there."
        )
    real = _users_pulumi() or _download()
    scratch = LAUNCHER.with_name(f"pulumi.{os.getpid()}")
    scratch.write_text(_TEMPLATE.read_text().replace("@PULUMI@", shlex.quote(str(real))))
    scratch.chmod(0o755)
    scratch.replace(LAUNCHER)


def _users_pulumi() -> Path | None:
    """The first on PATH that isn't a launcher, this environment's or another's."""
    folders = (folder for folder in os.get_exec_path() if not Path(folder, "activate").exists())
    found = shutil.which("pulumi", path=os.pathsep.join(folders))
    return Path(found).absolute() if found else None


def _download() -> Path:
    from . import conda

    prefix = Path(sys.prefix, "opt", "pulumi")
    print("Installing Pulumi from conda-forge.", file=sys.stderr)
    try:
        conda.install(PACKAGES, prefix)
    except GpuJobError as error:
        raise GpuJobError(
            f"{error}\nCheck the network, or put your own `pulumi` on PATH, and try again."
        ) from None
    return prefix / "bin" / "pulumi"


if __name__ == "__main__":
    try:
        install()
    except GpuJobError as error:
        sys.exit(str(error))
