"""Small things to export, and the command that exports them."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnx_wgpu.cli import app

AWKWARD_NAME = '</script><img src=x onerror="document.title=1"> */ \n fn main() ${x}'

#: Its two sides must be even, since it adds what it has halved and doubled again.
HOURGLASS = """g (float[batch, 2, height, width] x) => (float[batch, 2, height, width] y)
    <float[2, 2, 1, 1] w = {1, -2, 3, 0.5}, float[4] twice = {1, 1, 2, 2}> {
    small = Conv<strides = [2, 2]>(x, w)  large = Resize(small, "", twice)
    sum = Add(large, x)  y = Softmax(sum) }"""
#: A branch on a feed, then a count that depends on data, then a branch on that count.
BRANCHES = """g (float[n] x, int64 mode) => (float[found] y) <int64 one = {1}, float zero = {0}> {
    is_one = Equal(mode, one)
    signed = If(is_one) <then_branch = a () => (float[n] z) { z = Neg(x) },
                         else_branch = b () => (float[n] z) { z = Relu(x) }>
    keep = Greater(signed, zero)  y = Compress(signed, keep) }"""


def export(*arguments):
    app(["export", *map(str, arguments)], standalone_mode=False)


def read_plan(folder, target=-1):
    """With the programs of one target in it, by default the baseline's."""
    plan = json.loads((folder / "plan.json").read_text())
    own = plan["targets"][target]
    return plan | own | json.loads((folder / own["programFile"]["file"]).read_text())


def tensor(dtype, *shape, **fill):
    return {"dtype": dtype, "shape": list(shape), **fill}


def write_case(folder, op, inputs, output, **attrs):
    case = {"name": "sample", "attrs": attrs, "inputs": inputs, "outputs": {"y": output}}
    path = folder / f"{op}.json"
    path.write_text(json.dumps({"op": f"ai.onnx.{op}", "cases": [case]}))
    return path


def write_model(folder, nodes, inputs, outputs, weights=None):
    initializers = [numpy_helper.from_array(x, name) for name, x in (weights or {}).items()]
    graph = helper.make_graph(nodes, "sample", inputs, outputs, initializers)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), folder / "m.onnx"
    )
    return folder / "m.onnx"


def write_text_model(folder, text):
    """From ONNX's own notation."""
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'),
        folder / "m.onnx",
    )
    return folder / "m.onnx"


def write_lookup(folder, name="ids"):
    """Rows of a table, doubled."""
    nodes = [
        helper.make_node("Gather", ["table", name], ["rows"], name=f"lookup {name}"),
        helper.make_node("Add", ["rows", "rows"], ["__proto__"]),
    ]
    ids = helper.make_tensor_value_info(name, TensorProto.INT64, ["count"])
    result = helper.make_tensor_value_info("__proto__", TensorProto.FLOAT, ["count", 3])
    table = np.arange(12, dtype=np.float32).reshape(4, 3)
    return write_model(folder, nodes, [ids], [result], {"table": table})
