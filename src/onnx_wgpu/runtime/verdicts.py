"""Which of an adapter's matrix units may be used: what is known of it, and what trials have found.

Each trial's verdict has its own file, replaced atomically, so processes need no lock.
"""

import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from onnx_wgpu.core.capabilities import MatrixUnit
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.files import cache_folder, name_for, write_atomically
from onnx_wgpu.gpu.adapters import AdapterInfo
from onnx_wgpu.gpu.matrix_units import known_fault

SETTING = "ONNX_WGPU_MATRIX_UNITS"
#: A new number has every adapter tried again, as a new Dawn or new kernels call for.
REVISION = 1


class Verdict(NamedTuple):
    #: Ends a sentence about the trial's kernel.
    finding: str
    #: The operands whose units must not be used.
    rejected: tuple[str, ...] = ()


class Verdicts:
    """For one adapter and its driver."""

    def __init__(self, adapter: AdapterInfo) -> None:
        self._adapter, self._setting = adapter, os.environ.get(SETTING, "")
        if self._setting not in ("", "0", "1"):
            raise InvalidArgumentError(f"{SETTING} must be 0 or 1, not {self._setting!r}")
        #: Held while a trial runs, so that no other disturbs its timing or repeats it.
        self.lock = threading.RLock()
        #: The trials that are being prepared, by name.
        self.begun: dict[str, object] = {}

    @cached_property
    def folder(self) -> Path:
        own = self._adapter
        identity = f"{REVISION}, {own.label}, {own.device_id}, {own.driver}"
        return cache_folder() / "matrix-units" / name_for(identity)

    def allowed(self, units: Iterable[MatrixUnit]) -> tuple[MatrixUnit, ...]:
        """Those that have passed their trials, or have yet to be tried."""
        return tuple(unit for unit in units if self.allows(unit.operand))

    def allows(self, operand: str) -> bool:
        if self._setting:
            return self._setting == "1"
        return not self._fault and not any(operand in x.rejected for x in self._found.values())

    def lacks(self, trial: str) -> bool:
        return not self._setting and trial not in self._found

    def add(self, trial: str, verdict: Verdict) -> None:
        """If it cannot be stored, the next process runs the trial again."""
        self._found = {**self._found, trial: verdict}
        self.begun.pop(trial, None)
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder / f"{trial}.json", json.dumps(verdict._asdict()))

    def summary(self) -> Iterator[str]:
        if self._setting:
            yield f"{'used unchecked' if self._setting == '1' else 'not used'}, as {SETTING} says"
        elif self._fault:
            yield f"not used: {self._fault}"
        elif not self._found:
            yield "to be checked at their first use"
        else:
            for trial, (finding, rejected) in self._found.items():
                yield f"{'not used' if rejected else 'checked'}: the {trial} {finding}"

    @property
    def _fault(self) -> str | None:
        return known_fault(self._adapter.vendor, self._adapter.architecture)

    @cached_property
    def _found(self) -> dict[str, Verdict]:
        found = {}
        with suppress(OSError):
            for path in sorted(self.folder.glob("*.json")):
                with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
                    entry = json.loads(path.read_bytes())
                    found[path.stem] = Verdict(entry["finding"], tuple(entry["rejected"]))
        return found
