"""What a contestant's process runs."""

import os
import re
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import onnx_wgpu as ow
from onnx_wgpu.bench.peers.ort_model import open_session
from onnx_wgpu.bench.timing import first_result, time_session
from onnx_wgpu.gpu.engines import ENGINES

#: The contestant whose outputs the others are checked against.
REFERENCE = "ort-cpu"
#: The greatest difference, as a share of an output's largest value.
TOLERANCE = 1e-3
#: Where NVIDIA's driver, Mesa and this package keep what they compile.
CACHES = ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "ONNX_WGPU_CACHE_DIR")


def start(contestant, caches, imports=()):
    """Loads the contestant's code, native libraries too, but opens no device. Gives its version."""
    os.environ.update(dict.fromkeys(CACHES, str(caches)))
    for module in imports:
        import_module(module)
    if contestant == "ours":
        for module in ("onnx_wgpu.graph.session.opened", "onnx_wgpu.kernels.templates"):
            import_module(module)
        for engine in ENGINES.values():
            with suppress(ow.DeviceError):
                engine()
        return None
    from onnx_wgpu.bench.peers import ort

    if contestant == "ort-webgpu" and not ort.is_webgpu_built_in():
        ort.plugin_devices()
    return ort.onnxruntime.__version__


def loader(contestant, model, threads):
    if contestant == "ours":
        return partial(ow.InferenceSession, model)
    return partial(open_session, contestant, model, threads)


def first_process(contestant, model, workload, seconds, threads):
    """The timing, and the most host memory that the process has held."""
    load, unseen = loader(contestant, model, threads), workload.unseen()
    return time_session(load, workload.feeds(), unseen, seconds), peak_host_bytes()


def second_process(contestant, model, workload, threads):
    """The seconds to the first result."""
    return first_result(loader(contestant, model, threads), workload.feeds())[2]


def peak_host_bytes():
    """On Linux. `ru_maxrss` is the same, except that it starts at the parent's peak."""
    status = Path("/proc/self/status")
    found = status.exists() and re.search(r"VmHWM:\s*(\d+) kB", status.read_text())
    return int(found[1]) * 1024 if found else None
