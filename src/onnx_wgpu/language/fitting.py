"""Says that a model is too large for the GPU, before it is downloaded or loaded."""

from collections.abc import Mapping

from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.runtime.device import Device, device_or_default

#: For a first cache and a prompt's scratch.
SPARE_BYTES = 256 << 20
#: Smaller weights are not worth asking about.
LEAST_BYTES = 512 << 20
#: Of a weight in 4 bits, with its share of a scale.
QUANTIZED_BYTES = 18 / 32


def check_fits(name: str, nbytes: int, others: Mapping[str, int], device: Device | None) -> None:
    """`others` are the sizes of its other forms, by the argument that picks each."""
    if nbytes < LEAST_BYTES:
        return
    device = device_or_default(device)
    room = max(device.executor.room(nbytes + SPARE_BYTES) - SPARE_BYTES, 0)
    if nbytes <= room:
        return
    fitting = sorted((size, form) for form, size in others.items() if size <= room)
    advice = " or ".join(f"{form} ({size / 1e9:.1f} GB)" for size, form in reversed(fitting))
    largest = f"a model of up to {room / QUANTIZED_BYTES / 1e9:.1f} billion weights in 4 bits"
    raise DeviceError(
        f"{name} has {nbytes / 1e9:.1f} GB of weights, and {device.name} has room for "
        f"{room / 1e9:.1f} GB; what would fit is {advice or largest}"
    )
