"""The generated operator page and stub match the code."""

import ast
import runpy
from pathlib import Path

import onnx.defs
import pytest

import onnx_wgpu as ow
from onnx_wgpu.operators.registry import LATEST_OPSET

GENERATOR = runpy.run_path(str(Path(__file__).parent.parent / "scripts" / "generate_reference.py"))
STALE = "it is stale: run python scripts/generate_reference.py"


def test_the_stub_is_current():
    written = ast.parse(GENERATOR["STUB"].read_text(encoding="utf-8"))
    is_current = ast.dump(written) == ast.dump(ast.parse(GENERATOR["stub"]()))
    assert is_current, STALE


@pytest.mark.skipif(
    onnx.defs.onnx_opset_version() != LATEST_OPSET,
    reason="the page counts the operators and tests of the onnx release with the latest opset",
)
def test_the_page_is_current():
    assert GENERATOR["PAGE"].read_text(encoding="utf-8") == GENERATOR["page"](), STALE


def test_the_names_that_are_not_plain_snake_case():
    names = {"arg_min", "matmul", "cumsum", "topk", "prelu", "is_nan", "qlinear_matmul", "and_"}
    assert names <= set(ow.ops.__all__)
