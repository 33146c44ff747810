"""`cancel` and `destroy` when a real file system is full."""

import json
import os

import pytest

from tests.local.runner_jobs import alive
from tests.local.test_full_disk import FILL, mount
from tests.project import Project, eventually
from tests.rig.environment import isolated
from tests.rig.google.gcsfuse import CLONE_NEWNS, in_namespace

pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs("mount"),
    pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="needs root"),
]


def test_a_job_that_fills_its_store_is_stopped_and_is_saved_once_results_has_room(tmp_path):
    in_namespace(CLONE_NEWNS, check, tmp_path)


def check(tmp_path):
    store, pid = tmp_path / "store", tmp_path / "pid"
    project = Project(tmp_path / "project", isolated(tmp_path) | {"XDG_STATE_HOME": str(store)})
    results = project.folder / "results"
    for folder, options in ((store, "size=1m,nr_inodes=100"), (results, "size=100k")):
        folder.mkdir()
        mount("-t", "tmpfs", "-o", options, "small", folder)
    gate = f"until [ -e {tmp_path}/gate ]; do sleep 0.1; done"
    model = 'echo kept > "$GPUJOB_OUTPUT_DIR/model"'
    command = f"{model}\n{gate}\n{FILL} echo $$ > {pid}; exec sleep 600"
    project.configure(target="local", command=command, wait=False)
    project.up()
    folder = results / "dev" / project.ticket()["id"]
    (tmp_path / "gate").touch()
    eventually(lambda: pid.exists() and pid.read_text())

    assert json.loads(project.gpujob("cancel", "--json").stdout)["status"] == "CANCELLED"
    assert not alive(int(pid.read_text()))
    refusal = project.pulumi("destroy", "--yes", "--skip-preview", succeeds=False)
    assert "job.log: No space left on device" in refusal and any(store.glob("gpujob/*"))
    assert (folder / "outputs/model").read_text() == "kept\n"

    mount("-o", "remount,size=10m", results)
    project.destroy()
    assert json.loads((folder / "run.json").read_text())["outputs"]["status"] == "CANCELLED"
    assert (folder / "job.log").stat().st_size > 500_000 and not any(store.glob("gpujob/*"))
