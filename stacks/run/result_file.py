"""Turn the result.json that a job wrote, or each of its tasks, into the `result` output."""

import json
from pathlib import Path

import pydantic_core

from ..runners.base import Json
from . import matrix
from .mask import Mask
from .notes import Notes

MAX_BYTES = 10**6  # it goes into the Pulumi state with every `up`
_MAX_DEPTH = 20  # protobuf, which carries outputs, stops at about 30 levels of maps


def names(notes: Notes) -> list[str]:
    if notes.tasks == 1:
        return ["result.json"]
    return [f"{index}/result.json" for index in range(notes.tasks)]


def read(outputs: Path, notes: Notes) -> tuple[Json, str]:
    """The `result` output, and what kept any file out of it."""
    files = {index: name for index, name in enumerate(names(notes)) if (outputs / name).is_file()}
    if sum((outputs / name).stat().st_size for name in files.values()) > MAX_BYTES:
        return {}, f"result.json is over {MAX_BYTES:,} bytes in all"
    results, problem = {}, ""
    for index, name in files.items():
        try:
            results[index] = _parse((outputs / name).read_bytes())
        except ValueError as error:
            problem = f"{name} is not JSON that an output can hold ({error})"
    if notes.tasks == 1 or not results:
        return results.get(0, {}), problem
    tasks = [
        {"index": index, "variables": matrix.variables(notes.matrix, index), "result": result}
        for index, result in results.items()
    ]
    return {"tasks": tasks}, problem


def for_output(result: Json, mask: Mask) -> tuple[Json, str]:
    """The value for the stack's `result` output, and a sentence on what had to be changed."""
    return mask(result), ""


def _parse(content: bytes) -> Json:
    parsed = pydantic_core.from_json(content)
    if _depth(parsed) > _MAX_DEPTH:
        raise ValueError(f"nested deeper than {_MAX_DEPTH} levels")
    # A diverged loss is NaN, which the state can't hold as a number.
    result = json.loads(pydantic_core.to_json(parsed, inf_nan_mode="strings"))
    return result if isinstance(result, dict) else {"value": result}


def _depth(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
