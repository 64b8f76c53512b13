"""Tells one version of the code that traces from any other."""

import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

from onnx_wgpu.core import IMPORTED_AT

_PACKAGE = Path(__file__).parents[1]
#: Nothing in these folders takes part in a trace.
_BYSTANDERS = {"__pycache__", "bench", "cli", "export", "server"}


def code_digest() -> str | None:
    """Of this package's files, and the versions of what it computes with on the host.

    None if the files are not what runs: if they have changed since the import, or are not there.
    """
    versions = [each.__version__ for each in (ml_dtypes, np, onnx)]
    try:
        files = sorted(_files(str(_PACKAGE)))
    except OSError:
        return None
    if not os.path.isfile(__file__) or any(max(times) > IMPORTED_AT for _, _, *times in files):
        return None
    return hashlib.sha256(repr((versions, sys.version, files)).encode()).hexdigest()


def _files(folder: str) -> Iterator[tuple[str, int, float, float]]:
    """By their sizes and times, as Python tells whether its own bytecode is current."""
    for entry in os.scandir(folder):
        if not entry.is_dir():
            status = entry.stat()
            yield entry.path, status.st_size, status.st_mtime, status.st_ctime
        elif entry.name not in _BYSTANDERS:
            yield from _files(entry.path)
