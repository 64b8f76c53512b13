"""How large and how quick an adapter is, as far as planners care."""

import re
from typing import NamedTuple


class Hardware(NamedTuple):
    #: How many workgroups of 256 threads compute at full speed at once. More than that take turns.
    multiprocessors: int
    #: What a dispatch that waits for the last one costs.
    dispatch_us: float
    #: Read plus written, by a large copy.
    bytes_per_us: int

    def threads(self, each: int) -> int:
        """The threads of the whole GPU, if a multiprocessor has `each`."""
        return each * self.multiprocessors

    def scaled(self, count: int) -> int:
        """The counterpart of a count that was best on the reference."""
        return max(1, count * self.multiprocessors // REFERENCE.multiprocessors)


#: An H100, on which every threshold of the planners was measured.
REFERENCE = Hardware(128, 2.0, 3_000_000)
#: For a GPU that is not known, as a browser's is not.
LAPTOP = Hardware(12, 5.0, 120_000)

#: The first that matches "vendor, kind, name". But for the reference they are estimates of a
#: mid-range part, and `onnx-wgpu tune` replaces them by what it measures.
_DEFAULTS = {
    # A software adapter stands in for the largest GPU, whose plans have the most variants.
    r", CPU, ": REFERENCE,
    r"^nvidia, .*\b(G?[HB][12]00|A100)\b": REFERENCE,
    r"^nvidia, Discrete": Hardware(40, 2.5, 400_000),
    r"^(amd|intel), Discrete": Hardware(24, 4.0, 400_000),
    r"^apple, .*\b(Max|Ultra)\b": Hardware(32, 5.0, 400_000),
    r"^(amd|intel), Integrated": Hardware(6, 6.0, 60_000),
}


def default_hardware(vendor: str, kind: str, name: str) -> Hardware:
    described = f"{vendor}, {kind}, {name}"
    return next((own for key, own in _DEFAULTS.items() if re.search(key, described)), LAPTOP)
