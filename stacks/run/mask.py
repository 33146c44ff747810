"""Hide secrets that a job prints, or puts in result.json."""

from collections.abc import Iterable, Iterator
from typing import Any

_SHORTEST = 4  # masking "1" would garble every line, and so give the value away


class Mask:
    def __init__(self, secrets: Iterable[str]) -> None:
        # A log is shown line by line, so each line of a key file is a secret of its own.
        parts = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._secrets = sorted((p for p in parts if len(p) >= _SHORTEST), key=len, reverse=True)

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        for secret in self._secrets:
            if isinstance(value, str):
                value = value.replace(secret, "[secret]")
            elif isinstance(value, bytes):
                value = value.replace(secret.encode(), b"[secret]")
        return value

    def stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """A secret may span two chunks, so an unfinished line is held back."""
        held: list[bytes] = []
        for chunk in chunks:
            end = max(map(chunk.rfind, b"\r\n")) + 1 if self._secrets else len(chunk)
            if end:
                yield self(b"".join([*held, chunk[:end]]))
                held.clear()
            held.append(chunk[end:])
        yield self(b"".join(held))


NO_SECRETS = Mask([])
