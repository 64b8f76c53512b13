"""`export --suite`: joins what `bench` knows of each case with its Programs for browsers."""

from collections.abc import Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

from onnx_wgpu.bench import floor
from onnx_wgpu.bench.cases.case import Case
from onnx_wgpu.bench.execution import apply_case
from onnx_wgpu.bench.portable import Data, portable
from onnx_wgpu.bench.preparation import explain
from onnx_wgpu.bench.results import CaseResult
from onnx_wgpu.cli.output import complain, progress
from onnx_wgpu.core import __version__
from onnx_wgpu.core.errors import Error, UnsupportedError
from onnx_wgpu.core.tuning import EVERY_PROBLEM, Tuning
from onnx_wgpu.export.capture import Suite, explore_operator
from onnx_wgpu.export.targets import Versions


def capture_suite(cases: Sequence[Case]) -> Suite:
    """A case that no page can run is listed there with its reason, as `bench` would list it."""
    programs: dict[str, Versions] = {}
    data = Data()

    def describe(case: Case) -> dict[str, Any]:
        result, program = CaseResult.before(case), str(len(programs))
        result.source = PurePath(case.source).name  # The page is public, and the folder is not.
        try:
            arrays, inputs, outputs = portable(case, data)
            tuning = Tuning({EVERY_PROBLEM: case.forced} if case.forced else {})
            programs[program], fed = explore_operator(partial(apply_case, case), arrays, tuning)
        except Error as error:
            result.status = "unsupported" if isinstance(error, UnsupportedError) else "error"
            result.message = explain(error)
            return {"result": result.model_dump(exclude_defaults=True)}
        return {
            "result": result.model_dump(exclude_defaults=True),
            "program": program,
            "inputs": [inputs[name] for name in fed],
            "outputs": outputs,
            "metrics": case.metrics,
        }

    labels = [f"{case.op} {case.name}" for case in cases]
    described = list(progress(map(describe, cases), labels, "case"))
    for label, each in zip(labels, described, strict=True):
        if "program" not in each:
            complain(f"the page cannot run {label}: {each['result']['message']}", "warning")
    if not programs:
        raise UnsupportedError("a page could run none of these cases")
    fields = {
        "command": "onnx-wgpu export --suite",
        "versions": {"onnx-wgpu": __version__},
        "floor": {"store": floor.STORE.source, "copy": floor.COPY.source},
        "cases": described,
    }
    return Suite(programs, fields, bytes(data))
