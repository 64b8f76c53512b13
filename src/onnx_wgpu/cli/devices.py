"""`devices`."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx_wgpu.cli.hardware import in_use
from onnx_wgpu.cli.output import WIDTH, say
from onnx_wgpu.core.errors import DeviceError, Error

if TYPE_CHECKING:
    from onnx_wgpu.gpu.adapters import AdapterInfo


def devices() -> None:
    """List each engine's adapters, with their indices, features and limits."""
    from onnx_wgpu.gpu.adapters import NO_ADAPTER, list_adapters
    from onnx_wgpu.gpu.engines import ENGINES

    found: list[AdapterInfo] = []
    notes = []
    for engine in ENGINES:
        try:
            adapters = list_adapters(engine)
        except DeviceError as error:
            notes.append(f"Note: {error}.")
            notes += [_what_dawn_adds(found)] * (engine == "dawn")
            continue
        found += adapters
        for index, adapter in enumerate(adapters):
            _describe(index, adapter)
        notes += [f"The engine {engine} can open no adapter here."] * (not adapters)
    if not found:
        raise DeviceError(NO_ADAPTER)
    _describe_default()
    for note in notes:
        say(note)
    say("To choose, set ONNX_WGPU_ADAPTER to an index or part of a name, and ONNX_WGPU_ENGINE.")


def _what_dawn_adds(adapters: Sequence["AdapterInfo"]) -> str:
    from onnx_wgpu.gpu.matrix_units import LISTED_BY_WGPU

    names = [a.name for a in adapters if LISTED_BY_WGPU in a.features]
    if not names:
        return "Dawn runs products on matrix units, but wgpu sees none on these adapters."
    return (
        f"Dawn would run float16 and 8-bit products, and attention, on the matrix units of "
        f"{', '.join(names)}: pip install 'onnx-wgpu[dawn]'"
    )


def _describe_default() -> None:
    from onnx_wgpu.runtime.device import default_device

    try:
        device = default_device()
    except Error as error:
        say(f"The default device does not open: {error}.")
        return
    say(f"Default device: {device.executor.adapter.label}, on {device.engine}")
    say(f"  {in_use(device)}")


def _describe(index: int, adapter: "AdapterInfo") -> None:
    from onnx_wgpu.gpu.adapters import BASELINE_LIMITS
    from onnx_wgpu.runtime.verdicts import Verdicts

    say(f"{index}: {adapter.label}")
    say(f"  engine: {adapter.engine}")
    say(f"  kind: {adapter.kind}")
    say(f"  driver: {adapter.driver}")
    features = f"features: {', '.join(adapter.features) or 'none'}"
    for line in textwrap.wrap(features, WIDTH - 2, subsequent_indent="  ", break_on_hyphens=False):
        say(f"  {line}")
    for unit in adapter.matrix_units:
        shape = f"{unit.m}x{unit.n}x{unit.k}"
        say(f"  matrix units: {unit.operand} at {shape}, in subgroups of {unit.subgroup_size}")
    for line in Verdicts(adapter).summary() if adapter.matrix_units else ():
        say(f"    {line}")
    say("  limits:")
    for name in BASELINE_LIMITS:
        say(f"    {name}: {adapter.limits[name]:,}")
    say()
