"""float64 inside a model keeps its digits, or is refused by name."""

import numpy as np
import onnx
import pytest
from against_runtime import assert_same, theirs
from guarded import check, random_array, run
from microsoft_nodes import NODES
from node_suite import as_array, node_tests
from small_models import parse, plans

import onnx_wgpu as ow
from onnx_wgpu.bench.variants import Computation
from onnx_wgpu.compiler.sharing import in_order
from onnx_wgpu.compiler.value import Map, Result
from onnx_wgpu.core.dtypes import FLOAT32, FLOAT64, as_dtype
from onnx_wgpu.graph.interpreter import apply_node

DIGITS = {"rtol": 1e-13, "atol": 1e-13}
ROWS, LONG = random_array((5, 37), "float64"), random_array((2, 20_011), "float64")
#: In float32 they would all be 1.
NEAR_ONE, AXIS = 1 + ROWS * 1e-9, np.int64([1])
#: Kernels that only move or compare elements, or that combine them by the scalar library.
KEEP_DIGITS = {"Concat", "Fold", "Reduce", "Scan", "Select", "Take"}
#: They are asked to convert, or only look at a sign or a random draw of 23 bits.
MAY_CAST = {"Bernoulli", "Cast", "CastLike", "IsInf"}


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "outputs"),
    [
        ("ReduceMean", [LONG, AXIS], {}, 1),
        ("CumSum", [abs(LONG), np.int64(1)], {}, 1),
        ("MatMul", [ROWS, ROWS.T], {}, 1),
        ("ArgMin", [np.where(ROWS > 2, np.nan, NEAR_ONE)], {"axis": 1}, 1),
        ("TopK", [NEAR_ONE, np.int64([3])], {}, 2),
        ("Softmax", [ROWS * 9], {}, 1),
        slow("ReduceSum", [LONG.T, AXIS - 1], {}, 1),
        slow("ReduceProd", [NEAR_ONE], {}, 1),
        slow("ReduceMin", [NEAR_ONE, AXIS], {}, 1),
        slow("ReduceL2", [ROWS, AXIS], {}, 1),
        slow("ReduceLogSumExp", [ROWS + 900, AXIS], {}, 1),
        slow("CumProd", [NEAR_ONE, np.int64(0)], {}, 1),
        slow("Gemm", [ROWS, ROWS, ROWS[:, 0]], {"transB": 1, "alpha": 0.25}, 1),
        slow("Einsum", [ROWS[0], ROWS[1]], {"equation": "i,j->ij"}, 1),
        slow("TopK", [1 + LONG * 1e-9, np.int64([9000])], {}, 2),
        slow("Unique", [NEAR_ONE.round(9)], {}, 4),
        slow("LogSoftmax", [ROWS * 9], {}, 1),
        slow("LpNormalization", [ROWS], {}, 1),
        slow("InstanceNormalization", [ROWS[None], *ROWS.T[:2]], {"epsilon": 0.25}, 1),
        slow("BatchNormalization", [ROWS, *abs(ROWS[:4])], {"epsilon": 0.25}, 1),
        slow("ScatterElements", [ROWS, np.int64(ROWS > 0), ROWS], {"reduction": "add"}, 1),
        slow("Pow", [abs(ROWS), np.float32(1.5)], {}, 1),
    ],
)
def test_operators_keep_its_digits(device, op, inputs, attributes, outputs):
    inputs = [np.asarray(x, order="C") for x in inputs]
    check(device, op, inputs, attributes, outputs=outputs, tolerance=DIGITS)


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_norms_keep_them_as_in_onnx_runtime(device, op):
    """ONNX's reference takes their statistics in float32."""
    node = op, [ROWS, ROWS[0]], {"epsilon": 0.25}
    assert_same(run(device, *node)[0], theirs(*node, opset=23), **DIGITS)


@pytest.mark.parametrize(("data", "weights"), ["df", "fd"])
def test_a_norm_may_have_it_in_only_its_data_or_its_weights(data, weights):
    x, w = ROWS.astype(data), abs(ROWS[0]).astype(weights)
    y = ow.ops.rms_normalization(x, w, epsilon=0.25).numpy()
    wanted = x / np.sqrt(np.square(x).mean(1, keepdims=True) + 0.25) * w
    assert_same([y], [wanted.astype(weights)], rtol=1e-5, atol=1e-6)

    results = ow.ops.batch_normalization(x, w, w, w, w, epsilon=0.25, training_mode=True, outputs=3)
    y = (x - x.mean(0)) / np.sqrt(x.var(0) + 0.25) * w + w
    running = [(0.9 * w + 0.1 * new).astype(weights) for new in (x.mean(0), x.var(0))]
    assert_same([r.numpy() for r in results], [y.astype(data), *running], rtol=1e-5, atol=1e-5)


def test_a_norm_whose_squares_are_out_of_range():
    scales = 2.0 ** np.float64([-1070, -600, 0, 600, 1020])
    norms = ow.ops.reduce_l2(np.outer(scales, [3, -4]), [1], keepdims=False)
    assert norms.numpy().tolist() == (5 * scales).tolist()


def single_nodes():
    """The operator, the inputs, the attributes, the outputs and the opset of every known node."""
    for op, *rest in NODES:
        yield op.removeprefix("ai.onnx."), *rest, 21
    for case in node_tests().values():
        (node, *others), given = case.model.graph.node, case.data_sets[0][0]
        is_plain = all(a.type not in (a.GRAPH, a.TENSOR, a.STRINGS) for a in node.attribute)
        is_float = given and all(isinstance(x, np.ndarray) for x in given) and given[0].dtype == "f"
        if not others and not node.domain and is_plain and is_float:
            arrays, values = (
                map(as_array, given),
                map(onnx.helper.get_attribute_value, node.attribute),
            )
            values = (x.decode() if isinstance(x, bytes) else x for x in values)
            attributes = dict(zip((a.name for a in node.attribute), values, strict=True))
            inputs = [next(arrays) if name else None for name in node.input]
            yield (
                node.op_type,
                inputs,
                attributes,
                len(node.output),
                case.model.opset_import[0].version,
            )


def narrowing_steps(op, inputs, attributes, outputs, opset):
    inputs = [x.astype(float) if x is not None and x.dtype == np.float32 else x for x in inputs]
    given, (domain, _, name) = [x for x in inputs if x is not None], op.rpartition(".")

    def node(*values):
        rest = iter(values)
        arguments = [None if x is None else next(rest) for x in inputs]
        return apply_node(name, arguments, attributes, opset=opset, domain=domain, outputs=outputs)

    tensors = [(x.shape, as_dtype(x.dtype)) for x in given]
    results = Computation(node, tensors, given.__getitem__)._outputs
    for value in in_order([y for y in results if y.dtype is FLOAT64]):
        match value.source:
            case Map(_, args) if {FLOAT32, FLOAT64} <= {value.dtype, *(x.dtype for x in args)}:
                yield "a cast"
            case Result(invocation) if any(x.dtype is FLOAT64 for x in invocation.args):
                yield from {type(invocation.call).__name__} - KEEP_DIGITS


def test_no_operator_narrows_it():
    kept, narrowed = set(), set()
    for op, *node in single_nodes():
        try:
            steps = {(op, step) for step in narrowing_steps(op, *node) if op not in MAY_CAST}
        except ow.UnsupportedError as error:
            assert op.rpartition(".")[2] in str(error)  # noqa: PT017
        except ow.InvalidArgumentError:  # Its schema has no float64.
            continue
        else:
            kept, narrowed = kept | {op}, narrowed | steps
    assert not narrowed
    assert len(kept) > 100


def test_the_rest_is_refused_by_name():
    with pytest.raises(ow.UnsupportedError, match=r"Conv.*float64"):
        ow.ops.conv(ROWS[None], ROWS[None])
    with pytest.raises(ow.UnsupportedError, match=r"Mish.*float64"):
        ow.ops.mish(ROWS)
    with pytest.raises(ow.UnsupportedError, match=r"MatMulNBits.*cast to float32"):
        ow.ops.matmul_nbits(ROWS[:, :16], np.zeros(8, "B"), np.ones(1), K=16, N=1, block_size=16)


NORM = """g(float16[n, 37] x) => ({result}[n, 37] y) {{
    m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) w = Cast<to = 11>(c) p = Pow(w, two)
    v = ReduceMean<axes = [-1]>(p) e = Add(v, epsilon) r = Sqrt(e) d = Div(w, r)
    y = Cast<to = {to}>(d) }}"""


@pytest.mark.parametrize(("result", "to"), [("float16", 10), ("double", 11)])
def test_pytorchs_layer_norm_is_one_kernel_only_between_16_bits(result, to):
    numbers = {"two": np.array(2.0), "epsilon": np.array(1e-12)}
    session = ow.InferenceSession(parse(NORM.format(result=result, to=to), opset=14, **numbers))
    for rows in (5, 3):
        x = np.float16(ROWS[:rows] * 300)
        (y,) = session.run(None, {"x": x})
        centred = np.float64(x - x.mean(-1, np.float64, keepdims=True).astype(x.dtype))
        wanted = centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + 1e-12)
        np.testing.assert_allclose(y, wanted, **{"atol": 2e-3} if to == 10 else DIGITS)
    assert session.stats()["traces"] == 1
    assert (len(plans(session, {"x": x})[0].dispatches) == 1) == (to == 10)


def test_the_host_folds_constants_in_it():
    text = "g(double[2] x) => (double[2] y) { p = Exp(a) q = Cos(p) r = Div(q, a) y = Mul(x, r) }"
    session, feeds = ow.InferenceSession(parse(text, a=ROWS[0, :2])), {"x": np.ones(2)}
    assert (
        session.run(None, feeds)[0].tolist() == (np.cos(np.exp(ROWS[0, :2])) / ROWS[0, :2]).tolist()
    )
    assert len(plans(session, feeds)[0].dispatches) == 1
