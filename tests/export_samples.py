"""Small things to export, and the command that exports them."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnx_wgpu.cli import app

AWKWARD_NAME = '</script><img src=x onerror="document.title=1"> */ \n fn main() ${x}'


def export(*arguments):
    app(["export", *map(str, arguments)], standalone_mode=False)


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
