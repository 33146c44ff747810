from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from gpujob.run.mask import Mask

LOG = "key hunter2\r50% hunter2-and-more\n\udcff 密码密码 1 hunter2".encode(
    errors="surrogateescape"
)


@settings(derandomize=True, max_examples=200)
@given(st.sets(st.integers(0, len(LOG))))
def test_a_secret_is_hidden_wherever_the_log_is_cut(cuts):
    chunks = [LOG[start:end] for start, end in pairwise(sorted({0, len(LOG), *cuts}))]
    shown = b"".join(Mask(["hunter2", "hunter2-and-more\n密码密码", "1"]).stream(chunks))
    assert shown == b"key [secret]\r50% [secret]\n\xff [secret] 1 [secret]"


def test_with_no_secret_an_unfinished_line_shows_at_once():
    assert next(Mask([]).stream([b"50%", b"never"])) == b"50%"
