"""The results file that `bench` and `check` write, and `report` and `compare` read."""

import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from onnx_wgpu.bench.cases.case import Case, located
from onnx_wgpu.bench.cases.reader import validated
from onnx_wgpu.bench.cases.text import read_json
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.files import write_atomically

FORMAT = 1
UNITS = {"bandwidth": "GB/s", "gflops": "GFLOP/s"}
Status = Literal["ok", "wrong", "unsupported", "error"]
PeerStatus = Literal["ok", "wrong", "unsupported", "error", "ran on the CPU", "no GPU time"]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Adapter(BaseModel):
    name: str
    driver: str = ""
    backend: str = ""
    software: bool = False
    subgroups: bool = False
    engine: str = "wgpu"


class Floor(BaseModel):
    """The least time that a case could take, as measured in the same run."""

    latency_us: Amount
    bandwidth_gbs: Annotated[float, Field(gt=0, allow_inf_nan=False)]

    def time_us(self, nbytes: float) -> float:
        return self.latency_us + nbytes / self.bandwidth_gbs / 1e3


class PeerResult(BaseModel):
    """A wrong peer keeps its time: leaving it out would flatter us."""

    status: PeerStatus
    message: str | None = None
    cold_us: Amount | None = None
    warm_us: Amount | None = None
    #: Whether its time gives each dispatch a pass of its own, as ONNX Runtime's profiler does.
    pass_per_dispatch: bool = False


class CaseResult(BaseModel):
    op: str
    name: str
    status: Status
    message: str | None = None
    source: str = ""
    variant: str | None = None
    tuned: bool = False
    bytes: int = Field(0, ge=0, lt=2**63)
    input_bytes: int = 0
    scratch_bytes: int = 0
    dispatches: int = 0
    cold_us: Amount | None = None
    warm_us: Amount | None = None
    floor_us: Amount | None = None
    pass_per_dispatch_us: Amount | None = None
    cold_samples_us: list[Amount] = []
    #: False if the GPU's clocks drifted in every attempt.
    steady: bool = True
    metrics: dict[str, Amount] = {}
    peers: dict[str, PeerResult] = {}

    @staticmethod
    def before(case: Case) -> "CaseResult":
        """What is known without running it."""
        return CaseResult(
            op=case.op,
            name=case.name,
            status="ok",
            source=case.source,
            bytes=case.least_bytes,
            input_bytes=sum(operand.nbytes for operand in case.inputs if operand),
        )

    @property
    def floor_multiple(self) -> float | None:
        return self.cold_us / self.floor_us if self.cold_us and self.floor_us else None

    def speedup(self, peer: str) -> float | None:
        """The peer's time over ours, both measured the same way."""
        result = self.peers.get(peer)
        if result is None or result.status not in ("ok", "wrong"):
            return None
        ours = self.pass_per_dispatch_us if result.pass_per_dispatch else self.warm_us
        theirs, ours = (result.cold_us, self.cold_us) if result.cold_us else (result.warm_us, ours)
        return theirs / ours if theirs and ours else None


class Mean(NamedTuple):
    value: float
    cases: int


def geometric_mean(values: Iterable[float | None]) -> Mean | None:
    """Of the values that exist."""
    known = [value for value in values if value]
    return Mean(statistics.geometric_mean(known), len(known)) if known else None


class Results(BaseModel):
    format: Literal[1]
    adapter: Adapter
    created: str = ""
    command: str = ""
    #: This package's version, and each peer's.
    versions: dict[str, str] = {}
    clock: Literal["timestamps", "wall"] | None = None
    floor: Floor | None = None
    #: False if the run was interrupted.
    complete: bool = True
    cases: list[CaseResult]

    @property
    def peers(self) -> list[str]:
        return list(dict.fromkeys(peer for case in self.cases for peer in case.peers))

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        with located(str(path)):
            document = read_json(path)
            if not isinstance(document, dict) or "format" not in document:
                raise InvalidArgumentError(
                    "not a results file; `onnx-wgpu bench --json` writes one"
                )
            if document["format"] != FORMAT:
                raise InvalidArgumentError(f"this version of onnx-wgpu reads only format {FORMAT}")
            return validated(Results, document)


def write_text(path: Path, text: str) -> None:
    try:
        write_atomically(path, text)
    except OSError as error:
        raise InvalidArgumentError(f"cannot write {path}: {error.strerror}") from None
