"""Winners of `onnx-wgpu tune`, kept in the cache folder for each adapter and driver.

Each problem class has its own file, replaced atomically, so processes tuning at once need no lock.
"""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

from onnx_wgpu.core.files import cache_folder, name_for, write_atomically
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.core.tuning import Setting

FORMAT, HARDWARE_FORMAT = 2, 1
#: Format 1's variants of reductions, as today's settings.
_VARIANTS: dict[Setting, dict[str, Setting]] = {
    "whole": {"combine": "workgroup"},
    "split": {"combine": "last-workgroup"},
    "periodic": {"loads": "strided"},
    "short": {"variant": "thread"},
    "gathered": {"variant": "thread"},
    "resident": {"variant": "teams"},
    "banded": {"variant": "column-tiles"},
    "staged": {"variant": "shared-tiles"},
    "flat": {"variant": "flat"},
    "two-pass": {"variant": "two-pass"},
    "met": {"variant": "two-pass"},
    "revisited": {"variant": "two-pass"},
}


def folder(adapter_identity: str) -> Path:
    return cache_folder() / "tuning" / name_for(adapter_identity)


def load(adapter_identity: str) -> dict[str, dict[str, Setting]]:
    """Problem class -> overrides. Damaged entries are left out, with one warning."""
    where = folder(adapter_identity)
    try:
        paths = sorted(where.glob("*.json"))
    except OSError:
        return {}
    entries = [_read(path, adapter_identity) for path in paths]
    if ignored := entries.count(None):
        warnings.warn(
            f"ignoring {ignored} damaged tuning entries in {where}; `onnx-wgpu tune` replaces them",
            stacklevel=2,
        )
    return dict(entry for entry in entries if entry)


def save(adapter_identity: str, problem: str, settings: Mapping[str, Setting]) -> bool:
    """Stores a winner; empty settings restore the default. Only warns if the folder refuses."""
    path = folder(adapter_identity) / f"{name_for(problem)}.json"
    entry = {
        "format": FORMAT,
        "adapter": adapter_identity,
        "problem": problem,
        "settings": dict(settings),
    }
    return _write(path, entry if settings else None)


def load_hardware(adapter_identity: str) -> Hardware | None:
    """What `tune` measured of the adapter."""
    path = _hardware_path(adapter_identity)
    try:
        entry = json.loads(path.read_bytes())
        count, dispatch_us, bytes_per_us = map(entry.__getitem__, Hardware._fields)
        hardware = Hardware(int(count), float(dispatch_us), int(bytes_per_us))
        if entry["format"] == HARDWARE_FORMAT and all(0 < number < 1e9 for number in hardware):
            return hardware
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ):
        pass
    warnings.warn(f"ignoring {path}, which is damaged; `onnx-wgpu tune` replaces it", stacklevel=2)
    return None


def save_hardware(adapter_identity: str, hardware: Hardware) -> bool:
    entry = {"format": HARDWARE_FORMAT, "adapter": adapter_identity, **hardware._asdict()}
    return _write(_hardware_path(adapter_identity), entry)


def _hardware_path(adapter_identity: str) -> Path:
    return folder(adapter_identity) / "measured" / "hardware.json"


def _write(path: Path, entry: Mapping[str, object] | None) -> bool:
    try:
        if entry:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(entry, indent=1))
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        warnings.warn(f"cannot store tunings in {path.parent}: {error.strerror}", stacklevel=3)
        return False
    return True


def prune(adapter_identity: str) -> None:
    """Deletes the entries that `load` ignores, where the folder allows it."""
    try:
        for path in folder(adapter_identity).glob("*.json"):
            if _read(path, adapter_identity) is None:
                path.unlink(missing_ok=True)
    except OSError:
        return


def _read(path: Path, adapter_identity: str) -> tuple[str, dict[str, Setting]] | None:
    try:
        entry = json.loads(path.read_bytes())
        version, adapter = entry["format"], entry["adapter"]
        problem, settings = entry["problem"], entry["settings"]
        sound = isinstance(problem, str) and all(type(v) in (int, str) for v in settings.values())
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    if not sound or adapter != adapter_identity or version not in (1, FORMAT):
        return None
    return problem, _from_format_1(problem, settings) if version == 1 else settings


def _from_format_1(problem: str, settings: dict[str, Setting]) -> dict[str, Setting]:
    """Only reductions had other tunables. What has no counterpart, the cost model now decides."""
    items = {"reduce": "unroll", "normalize": "items"}.get(problem.partition("/")[0])
    if items is None:
        return settings
    names = {"loads": "loads", "workgroup_size": "workgroup_size", items: "items"}
    kept = {names[name]: value for name, value in settings.items() if name in names}
    return _VARIANTS.get(settings.get("variant", ""), {}) | kept
