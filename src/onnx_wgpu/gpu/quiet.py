"""Holds back what a C library prints, where it offers no way to turn that off."""

import ctypes
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import IO

_STANDARD_ERROR = 2
_lock = threading.RLock()


@contextmanager
def holding_back(pattern: bytes) -> Iterator[None]:
    """What matches is dropped from C's standard error. The rest appears when the block ends."""
    with _lock, ExitStack() as stack:
        with suppress(OSError, ValueError):  # There is no room for a file, or no standard error.
            sink = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            stack.callback(_pass_on, sink, pattern)
            (_divert_descriptor if sys.platform == "win32" else _divert_stream)(sink, stack)
        yield


def _divert_stream(sink: IO[bytes], stack: ExitStack) -> None:
    """The descriptor stays as it is, for Python's own output and for processes that start now."""
    name = "__stderrp" if sys.platform == "darwin" else "stderr"
    variable, (stream, descriptor) = ctypes.c_void_p.in_dll(ctypes.CDLL(None), name), _stream()
    os.dup2(sink.fileno(), descriptor, inheritable=False)
    stack.callback(os.dup2, _STANDARD_ERROR, descriptor, inheritable=False)
    stack.callback(setattr, variable, "value", variable.value)
    variable.value = stream


@cache
def _stream() -> tuple[int, int]:
    """An unbuffered `FILE *` and its descriptor. A library may keep it, so it is never closed."""
    libc, descriptor = ctypes.CDLL(None), os.dup(_STANDARD_ERROR)
    libc.fdopen.restype = ctypes.c_void_p
    if not (stream := libc.fdopen(descriptor, b"w")):
        raise OSError("standard error cannot be written")
    libc.setbuf(ctypes.c_void_p(stream), None)
    return stream, descriptor


def _divert_descriptor(sink: IO[bytes], stack: ExitStack) -> None:
    """Windows' `stderr` is no variable."""
    own = os.dup(_STANDARD_ERROR)
    stack.callback(os.close, own)
    stack.callback(os.dup2, own, _STANDARD_ERROR)
    os.dup2(sink.fileno(), _STANDARD_ERROR)


def _pass_on(sink: IO[bytes], pattern: bytes) -> None:
    with suppress(OSError):
        sink.seek(0)
        os.write(_STANDARD_ERROR, re.sub(pattern, b"", sink.read()))
