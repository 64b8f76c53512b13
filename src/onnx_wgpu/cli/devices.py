"""`devices`."""

import textwrap

from onnx_wgpu.cli.output import WIDTH, say
from onnx_wgpu.core.errors import DeviceError


def devices() -> None:
    """List the adapters, the preferred one first, with their features and limits."""
    from onnx_wgpu.gpu.adapters import BASELINE_LIMITS, NO_ADAPTER, list_adapters

    adapters = list_adapters()
    if not adapters:
        raise DeviceError(NO_ADAPTER)
    for adapter in adapters:
        say(adapter.label)
        say(f"  kind: {adapter.kind}")
        say(f"  driver: {adapter.driver}")
        features = f"features: {', '.join(adapter.features) or 'none'}"
        for line in textwrap.wrap(
            features, WIDTH - 2, subsequent_indent="  ", break_on_hyphens=False
        ):
            say(f"  {line}")
        say("  limits:")
        for name in BASELINE_LIMITS:
            say(f"    {name}: {adapter.limits[name]:,}")
        say()
    say("Set ONNX_WGPU_ADAPTER to part of a name to choose one.")
