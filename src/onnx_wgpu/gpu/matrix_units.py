"""Subgroup matrices, an experimental feature of Dawn: what an adapter lists, and what a shader that
uses them must declare."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from onnx_wgpu.core.capabilities import MatrixUnit
from onnx_wgpu.gpu.engines import MATRIX_FEATURE

#: wgpu lists this one for the same hardware, and refuses to open it.
LISTED_BY_WGPU = "cooperative-matrix"
_SIZE_CONTROL = "subgroup-size-control"
FEATURES = frozenset({MATRIX_FEATURE, "shader-f16", _SIZE_CONTROL})
#: Sums of 16 bits are too coarse. Unsigned bytes are shifted, so that they can meet signed ones.
_SUMS = {"f16": "f32", "f32": "f32", "i8": "i32"}
OPERANDS = tuple(_SUMS)
_LEFT_OPERAND = re.compile(r"subgroup_matrix_left<(\w+)")
#: By vendor: how Dawn's names for such architectures begin, and why their units are left out.
#: llama.cpp leaves out the same.
_LEFT_OUT = {
    "amd": (("gcn-", "rdna-1", "rdna-2"), "AMD's driver lists them on GPUs that have none"),
    "intel": (("gen-", "xe-lpg"), "they slow down Intel's GPUs before Xe2"),
}


def known_fault(vendor: str, architecture: str) -> str | None:
    """Why the units that such an adapter lists are not even tried."""
    architectures, fault = _LEFT_OUT.get(vendor, ((), None))
    return fault if architecture.startswith(architectures) else None


@lru_cache(maxsize=4096)
def operand_in(source: str) -> str | None:
    """What the units that a shader uses multiply."""
    found = _LEFT_OPERAND.search(source)
    return found[1] if found else None


def usable_units(
    listed: Iterable[Mapping[str, Any]], features: Collection[str]
) -> tuple[MatrixUnit, ...]:
    """Those of an adapter's configurations that a device with these features can run."""
    units = []
    for own in listed if MATRIX_FEATURE in features and "subgroups" in features else ():
        operand, least = own["component_type"], own["min_subgroup_size"]
        has_type = operand != "f16" or "shader-f16" in features
        # A kernel shares out its tile among a known number of subgroups.
        has_size = least == own["max_subgroup_size"] or _SIZE_CONTROL in features
        if _SUMS.get(operand) == own["result_component_type"] and has_type and has_size:
            units.append(MatrixUnit(operand, own["m"], own["n"], own["k"], least))
    return tuple(units)


def with_directives(source: str, features: Collection[str]) -> str:
    """A shader that uses subgroup matrices has the constant SUBGROUP_SIZE."""
    if "subgroup_matrix_" not in source:
        return source
    extensions = ["chromium_experimental_subgroup_matrix", *["f16"] * ("<f16" in source)]
    if _SIZE_CONTROL in features:
        extensions.append("subgroup_size_control")
        source = source.replace("@compute", "@compute @subgroup_size(SUBGROUP_SIZE)")
    # Offsets come from the subgroup's number, which the analysis does not know to be uniform.
    unchecked = "diagnostic(off, chromium.subgroup_matrix_uniformity);"
    return f"enable {', '.join(extensions)};\n{unchecked}\n\n{source}"
