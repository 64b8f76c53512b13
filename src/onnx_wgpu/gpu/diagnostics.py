"""Turns what a compiler says of a shader into what it means for a line of a user's WGSL."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.plan import PREFIX, Listing
from onnx_wgpu.gpu import webgpu
from onnx_wgpu.gpu.failures import cause

_TINT = re.compile(r":(\d+):\d+ error: (.*)")
#: naga quotes numbered lines, each above its marks. The last mark is the innermost.
_NAGA_MARK = re.compile(r"^ *(\d+) │.*\n +│[ │]*\^", re.MULTILINE)
_NAGA_START = re.compile(r"┌─ \w*:(\d+):")
_NAGA_REMARK = re.compile(r"(?:parsing error: |^ += (?!.* is invalid$))(.*)", re.MULTILINE)
_NAGA_SCALAR = re.compile(r"Scalar\(Scalar \{ kind: (\w+), width: 4 \}\)")
_NAGA_NUMBER = re.compile(r" (?:Some\()?\[\d+\]\)?")


@contextmanager
def pointing_at_the_source(listing: Listing | None, code: str) -> Iterator[None]:
    """Around the compiling of a shader, whose last lines may be a user's."""
    try:
        yield
    except webgpu.GPUError as error:
        if listing is None or "is lost" in str(error):
            raise
        line, problem = _diagnosis(str(error))
        before = code.count("\n") - len(listing.lines)
        problem = re.sub(rf"\b{PREFIX}", "", problem or cause(error))
        raise InvalidArgumentError(listing.pointing_at(line - before, problem)) from None


def _diagnosis(message: str) -> tuple[int, str]:
    if found := _TINT.search(message):
        return int(found[1]), found[2]
    lines = _NAGA_MARK.findall(message) or _NAGA_START.findall(message) or [0]
    remarks = "; ".join(_NAGA_REMARK.findall(message))
    remarks = _NAGA_SCALAR.sub(lambda x: x[1][0].lower().replace("s", "i") + "32", remarks)
    # It counts arguments from 0, and names types by numbers that mean nothing outside it.
    remarks = re.sub(
        r"Argument (\d+) value .* match the type \[\d+\]",
        lambda x: f"argument {int(x[1]) + 1} of this call has the wrong type",
        remarks,
    )
    return int(lines[-1]), _NAGA_NUMBER.sub("", remarks)
