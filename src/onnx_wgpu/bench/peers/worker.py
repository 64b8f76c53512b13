"""A peer's process. Prints its version, then one line of JSON for each case."""

import faulthandler
import json
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from onnx_wgpu.bench.cases.case import Case
from onnx_wgpu.bench.preparation import Prepared, explain, prepared_ahead, spare_cores
from onnx_wgpu.bench.results import PeerResult
from onnx_wgpu.core.errors import UnsupportedError

#: A case that takes longer ends the process, and the next one goes on from there.
CASE_SECONDS = 180


class Contestant(Protocol):
    version: str
    on_gpu: bool

    def measure(self, prepared: Prepared) -> PeerResult: ...


def _contestant(name: str, folder: Path) -> Contestant:
    if name.startswith("torch"):
        from onnx_wgpu.bench.peers.pytorch import PyTorch

        return PyTorch(compiled=name == "torch-compile")
    from onnx_wgpu.bench.peers.ort import OnnxRuntime

    return OnnxRuntime(folder, on_gpu=name == "ort-webgpu")


def _compile(cases: list[Case]) -> None:
    from onnx_wgpu.bench.peers.pytorch import PyTorch

    peer = PyTorch(compiled=True)
    for case in cases:
        faulthandler.dump_traceback_later(CASE_SECONDS, exit=True)
        with suppress(Exception):
            peer.compile(case)


def main(name: str, task: str, job: str) -> None:
    # Libraries print to standard output, so the results get a descriptor of their own.
    results = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(2, 1)
    cases: list[Case] = pickle.loads(Path(job).read_bytes())
    if task == "compile":
        return _compile(cases)
    peer = _contestant(name, Path(job).parent)
    print(json.dumps(peer.version), file=results)
    for prepared in prepared_ahead(cases, spare_cores() if peer.on_gpu else 0):
        faulthandler.dump_traceback_later(CASE_SECONDS, exit=True)
        try:
            result = peer.measure(prepared())
        except UnsupportedError as error:
            result = PeerResult(status="unsupported", message=explain(error))
        except Exception as error:
            result = PeerResult(status="error", message=explain(error))
        print(result.model_dump_json(), file=results)
        if "CUDA error" in (result.message or ""):
            # The context is unusable from here on. Status 0 asks for a fresh process.
            os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
