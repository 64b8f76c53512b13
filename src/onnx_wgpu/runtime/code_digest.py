"""Tells one version of the code that traces from any other."""

import hashlib
import os
import platform
import sys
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
    digest = hashlib.sha256(repr((versions, sys.version, platform.machine())).encode())
    try:
        for folder, folders, names in os.walk(_PACKAGE):
            folders[:] = sorted(set(folders) - _BYSTANDERS)
            for name in sorted(names):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    content, status = file.read(), os.fstat(file.fileno())
                if max(status.st_mtime, status.st_ctime) > IMPORTED_AT:
                    return None
                digest.update(f"{name} {len(content)} ".encode() + content)
    except OSError:
        return None
    return digest.hexdigest() if __file__.endswith(".py") and os.path.isfile(__file__) else None
