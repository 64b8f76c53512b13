"""Writes the record of plans in tests/plans, or with --check says whether it is current.

Each adapter has a file, and each case of the core, the sweep and the pattern suite a line. No
device is opened, so every machine writes the same files.
"""

import argparse
import hashlib
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from onnx_wgpu.bench.cases.reader import Reading, Selection
from onnx_wgpu.bench.suites import add_suite
from onnx_wgpu.bench.variants import Computation
from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.plan import Dispatch
from onnx_wgpu.gpu import adapters
from onnx_wgpu.gpu.adapters import BASELINE_LIMITS, AdapterInfo

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "plans"
#: How many cases of each suite, evenly spread; None for all.
SUITES = {"core": None, "sweep": 400, "patterns": None}
HEADER = """\
# Written by `make plans`, for {label} on {engine}.
# CASE: [TIMES *] VARIANT WORKGROUPS #SHADER + ...; scratch BYTES; #PARAMETERS AND BINDINGS
"""


def gpu(name: str, backend: str, kind: str, bindings: int, workgroup_kib: int) -> AdapterInfo:
    """One with subgroups, on wgpu. Its name begins with its vendor."""
    limits = BASELINE_LIMITS | {
        "max-storage-buffers-per-shader-stage": bindings,
        "max-storage-buffer-binding-size": 2**31 - 4,
        "max-buffer-size": 4 << 30,
        "max-compute-workgroup-storage-size": workgroup_kib << 10,
        "max-compute-invocations-per-workgroup": 1024,
        "max-compute-workgroup-size-x": 1024,
    }
    vendor = name.split()[0].lower()
    return AdapterInfo(name, "", backend, kind, ("subgroups",), limits, vendor=vendor)


#: The limits are typical of each kind. The baseline is a GPU of which nothing is known.
ADAPTERS = {
    "h100": replace(
        gpu("NVIDIA H100 80GB HBM3", "Vulkan", "DiscreteGPU", bindings=16, workgroup_kib=48),
        engine="dawn",
        matrix_units=(MatrixUnit("f16", 16, 16, 16, 32), MatrixUnit("i8", 16, 16, 32, 32)),
    ),
    "rtx": gpu("NVIDIA GeForce RTX 4070", "Vulkan", "DiscreteGPU", bindings=64, workgroup_kib=48),
    "apple": gpu("Apple M2", "Metal", "IntegratedGPU", bindings=31, workgroup_kib=32),
    "baseline": AdapterInfo("WebGPU's defaults", "", "Vulkan", "Unknown", (), BASELINE_LIMITS),
}


def capabilities_of(info: AdapterInfo) -> Capabilities:
    """By the product's own rules, with the description in place of an engine's answers."""
    device = SimpleNamespace(adapter=info, features=info.features, limits=info.limits)
    api = SimpleNamespace(GPUDevice=SimpleNamespace)
    engine = SimpleNamespace(api=api, subgroups="subgroups", threading_features=frozenset())
    with mock.patch.multiple(
        adapters,
        engine_of=lambda _: engine,
        describe=lambda _: info,
        _matrix_units=lambda *_: info.matrix_units,
    ):
        return adapters.capabilities_of(device)


def digest(text: str) -> str:
    return "#" + hashlib.sha256(text.encode()).hexdigest()[:6]


def dispatch_text(dispatch: Dispatch) -> str:
    width, height = dispatch.grid
    grid = f"{width}x{height}" if height > 1 else width
    return f"{dispatch.variant} {grid} {digest(dispatch.shader.source)}"


def plan_text(computation: Computation, capabilities: Capabilities) -> str:
    try:
        _, plan = next(computation.plans(capabilities, lambda _: False))
    except UnsupportedError as error:
        return f"refused: {error}"
    counts = Counter(map(dispatch_text, plan.dispatches))
    parts = [" + ".join(f"{n} * {x}" if n > 1 else x for x, n in counts.items()) or "none"]
    if plan.scratch_bytes:
        parts.append(f"scratch {sum(plan.scratch_bytes)}")
    numbers = [
        [int(number) for group in (each.parameters, *each.bindings) for number in group]
        for each in plan.dispatches
    ]
    return "; ".join([*parts, digest(str(numbers))])


def records() -> dict[Path, str]:
    """The text that each file should have."""
    targets = {name: capabilities_of(info) for name, info in ADAPTERS.items()}
    texts = {name: HEADER.format(label=x.label, engine=x.engine) for name, x in ADAPTERS.items()}
    for suite, sample in SUITES.items():
        add_suite(reading := Reading(Selection(sample=sample)), suite)
        computations = {f"{x.op} {x.name}": Computation.of(x) for x in reading.selected()}
        for name, capabilities in targets.items():
            texts[name] += f"\n[{suite}]\n"
            for case, computation in computations.items():
                texts[name] += f"{case}: {plan_text(computation, capabilities)}\n"
    return {FOLDER / f"{name}.txt": text for name, text in texts.items()}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    only_checks = parser.parse_args(arguments).check
    is_stale = False
    for path, text in records().items():
        recorded = path.read_text(encoding="utf-8") if path.exists() else ""
        if recorded == text:
            continue
        is_stale = True
        changed = set(text.splitlines()) - set(recorded.splitlines())
        print(f"{path.name}: {len(changed)} lines are new or have changed")
        if not only_checks:
            path.write_text(text, encoding="utf-8", newline="\n")
    if is_stale and only_checks:
        print("The record is stale: run `make plans`, read the diff of tests/plans, and commit it.")
    return int(is_stale and only_checks)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
