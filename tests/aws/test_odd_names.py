"""Output names that must be escaped on their way into the bucket, out of it, and to its end."""

import shlex

import pytest

from .stack import empty_stack

pytestmark = [pytest.mark.needs("bwrap", "curl"), pytest.mark.slow]

NAMES = ["a+b %20", "new\nline", "bell\a"]


def test_destroy_saves_and_deletes_outputs_with_odd_names(tmp_path):
    with empty_stack(tmp_path, "ecs-managed") as stack:
        files = f'for name in {shlex.join(NAMES)}; do printf %s "$name" > "$name"; done'
        stack.configure(command=f'cd "$GPUJOB_OUTPUT_DIR"; {files}')
        stack.project.up()
        outputs = stack.project.results() / "outputs"
        for name in NAMES:
            (outputs / name).unlink()
        stack.project.destroy()
        assert {path.name: path.read_text() for path in outputs.iterdir()} == {n: n for n in NAMES}
        assert stack.cloud.leftovers() == []
        assert stack.undocumented_actions() == []
