"""The operators that ONNX Runtime's tools write: ours against the oracle, by way of a case file,
and the oracle against ONNX Runtime where that has a kernel."""

import numpy as np
import onnx
import onnxruntime
import pytest
from against_runtime import assert_same, one_node, with_open_axes
from microsoft_nodes import NODES

import onnx_wgpu as ow
from onnx_wgpu.bench import nodes, oracle
from onnx_wgpu.bench.cases.reader import Reading
from onnx_wgpu.bench.oracle.call import RULES
from onnx_wgpu.bench.runner import Options, Runner
from onnx_wgpu.bench.tolerance import mismatch
from onnx_wgpu.operators.registry import MICROSOFT, all_operators, find_operator

SCHEMAS = {
    (schema.domain, schema.name): schema
    for schema in onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema()
}
ON_ITS_CPU = {
    (kernel.domain, kernel.op_name)
    for kernel in onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
}
FIRSTS = {op: number for number, (op, *_) in reversed(list(enumerate(NODES)))}
NAMES = [f"{op.rpartition('.')[2]}-{number}" for number, (op, *_) in enumerate(NODES)]


def split(op):
    domain, _, name = op.removeprefix("ai.onnx").rpartition(".")
    return domain, name


def expected(op, inputs, attributes, outputs):
    """The oracle's outputs, and the tolerance that `check` takes."""
    domain, name = split(op)
    wanted = oracle.expected(name, inputs, attributes, domain=domain, outputs=outputs)
    return wanted, {"magnitude": oracle.magnitude(name, inputs, attributes, domain=domain)}


def model_of(op, inputs, attributes, outputs):
    return one_node(op.removeprefix("ai.onnx."), inputs, attributes, outputs, opset=9)


def case_file(op, inputs, attributes, outputs):
    def tensor(x, **fill):
        return {"dtype": x.dtype.name, "shape": list(x.shape), **fill}

    formals = find_operator(split(op)[1], domain=split(op)[0]).inputs
    names = [*formals, *(f"x{i}" for i in range(len(inputs)))]
    given = {
        name: tensor(x, dist="values", values=(x.reshape(-1) + 0).tolist())
        for name, x in zip(names, inputs, strict=False)
        if x is not None
    }
    wanted = {
        f"y{i}": tensor(y) for i, y in enumerate(expected(op, inputs, attributes, outputs)[0])
    }
    return {
        "op": op,
        "cases": [{"name": "it", "attrs": attributes, "inputs": given, "outputs": wanted}],
    }


@pytest.mark.parametrize("node", NODES, ids=NAMES)
def test_check_takes_it(device, node):
    reading = Reading()
    reading.add_document(case_file(*node), "file")
    assert reading.faults == []
    (result,) = Runner(device, Options(timed=False)).run(reading.cases)
    assert result.status == "ok", result


@pytest.mark.parametrize("node", NODES, ids=NAMES)
def test_with_symbolic_sizes(node):
    session = ow.InferenceSession(with_open_axes(model_of(*node)))
    wanted, tolerance = expected(*node)
    assert_same(session.run(None, nodes.feeds(node[1])), wanted, **tolerance)


def run_on_its_cpu(op, inputs, attributes, outputs):
    model, wanted = (
        model_of(op, inputs, attributes, outputs),
        expected(op, inputs, attributes, outputs)[0],
    )
    for declared, y in zip(model.graph.output, wanted, strict=True):
        declared.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    binding = session.io_binding()
    held = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy())
        for name, x in nodes.feeds(inputs).items()
    }
    for name, value in held.items():
        binding.bind_ortvalue_input(name, value)
    for number in range(outputs):
        if number and op.endswith("SparseAttention"):  # It writes its caches in place.
            binding.bind_ortvalue_output(f"out{number}", held[f"in{number + 2}"])
        else:
            binding.bind_output(f"out{number}")
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def has_a_peer(op, inputs, attributes, outputs):
    """Its CPU provider lacks some, and docs/operators.md says where it is plainly wrong."""
    if split(op) not in ON_ITS_CPU:
        return False
    schema = SCHEMAS[split(op)]  # That of an earlier release may be shorter.
    if len(inputs) > schema.max_input or not attributes.keys() <= schema.attributes.keys():
        return False
    match split(op)[1]:
        case "QLinearAdd":  # It insists on the zero points that its schema calls optional.
            return inputs[2] is not None
        case "MatMulBnb4":
            return attributes["transB"]
        case "SparseAttention":
            return len(set(inputs[8])) == 1
        case "DecoderMaskedMultiHeadAttention":
            return inputs[1] is not None
    return True


@pytest.mark.parametrize(
    "node",
    [
        pytest.param(node, id=name)
        for node, name in zip(NODES, NAMES, strict=True)
        if has_a_peer(*node)
    ],
)
def test_the_oracle_agrees_with_onnx_runtime(node):
    wanted, tolerance = expected(*node)
    assert_same(run_on_its_cpu(*node), wanted, **tolerance)


@pytest.mark.parametrize("op", [op for op in FIRSTS if split(op) in SCHEMAS])
def test_inputs_and_attributes_are_those_of_the_schema(op):
    """A schema grows while its version stays 1. Ours may be that of a later release."""
    ours, schema = find_operator(split(op)[1], domain=split(op)[0]), SCHEMAS[split(op)]
    names = [formal.name for formal in schema.inputs][: None if not ours.is_variadic else -1]
    assert names == list(ours.inputs[: len(names)])
    assert set(schema.attributes) <= set(ours.attributes)


def test_each_of_microsofts_has_an_oracle():
    names = {op.name for op in all_operators() if op.domain == MICROSOFT}
    assert {name for name in names if not {f"{MICROSOFT}.{name}", name} & RULES.keys()} == set()


def test_only_a_near_tie_may_be_one_step_off():
    codes, zero = np.uint8([3, 4]), np.uint8(0)
    inputs = [codes, np.float32(1), zero, codes * 0, np.float32(1), zero, np.float32(2), zero]
    (wanted,), tolerance = expected(f"{MICROSOFT}.QLinearAdd", inputs, {}, 1)
    verdicts = [
        mismatch(np.uint8(y), wanted, **tolerance) is None for y in ([2, 2], [1, 2], [0, 2], [2, 1])
    ]
    assert verdicts == [True, True, False, False]


@pytest.mark.parametrize(
    ("op", "position", "wrong", "words"),
    [
        ("QLinearAdd", 1, np.float32([1, 2]), "one float32 scale"),
        ("QLinearAdd", 2, np.int8(0), "all int8 or all uint8"),
        ("QGemm", 7, None, "y_zero_point needs y_scale"),
        ("MatMulBnb4", 2, np.float32([1]), "absmax 28 scales"),
        ("BiasSoftmax", 1, np.float32([1, 2, 3]), "rows of 20"),
        ("PagedAttention", 14, np.float32([1]), "a quantized cache is not supported"),
        ("DecoderMaskedMultiHeadAttention", 7, np.int32([8]), "room for it"),
        ("DecoderMaskedMultiHeadAttention", 9, np.full((2, 2, 8), 2, np.int32), "out of range"),
    ],
)
def test_bad_input_is_named(op, position, wrong, words):
    op, inputs, *rest = NODES[FIRSTS[f"{MICROSOFT}.{op}"]]
    inputs = [*inputs, *[None] * 8]
    inputs[position] = wrong if wrong is None else np.asarray(wrong)
    with pytest.raises(ow.Error, match=words):
        ow.InferenceSession(model_of(op, inputs, *rest)).run(None, nodes.feeds(inputs))
