"""Reading and binding case files. Needs no device."""

import copy
import json
import random

import numpy as np
import onnx
import pytest

from onnx_wgpu.bench.cases import expression, limits, operators
from onnx_wgpu.bench.cases.reader import Reading, Selection
from onnx_wgpu.bench.preparation import prepare
from onnx_wgpu.bench.suites.writing import listed, tensor
from onnx_wgpu.core.errors import Error, InvalidArgumentError

CASE = {
    "name": "größe | rows",
    "preset": "smoke",
    "vars": {"rows": 3},
    "attrs": {"axes": [1], "keepdims": 0},
    "inputs": {"x": tensor([3, 5], dist="normal", seed=1, scale=0.5)},
    "outputs": {"y": tensor([3])},
    "bench": {"metrics": [{"type": "bandwidth", "value": "args.rows * dim(shapes.x, 1) * 4"}]},
}
DOCUMENT = {"op": "ai.onnx.ReduceL2", "cases": [CASE]}
TEXT = json.dumps(DOCUMENT, indent=1, ensure_ascii=False)


@pytest.fixture
def read(tmp_path):
    def read_file(content, name="cases.json", **selection):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        reading = Reading(Selection(**selection))
        reading.add_path(path, tests=True)
        return reading

    return read_file


def bound(op, inputs, outputs, **keys):
    reading = Reading()
    case = {"name": "c", "inputs": inputs, "outputs": outputs, **keys}
    reading.add_document({"op": op, "cases": [case], "fixtureArrays": {"k": [7, 8, 9, 6]}}, "f")
    assert reading.faults == reading.warnings == []
    return reading.cases[0]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n"),
        "// mine\n" + TEXT.replace('"smoke",', '"smoke", /* fast */').replace("\n ]", ",\n ]"),
        TEXT.replace("ReduceL2", "reducel2").replace("float32", "Float32"),
        f"Try this:\n```json\n{TEXT}\n```\n",
        "".join(f"| {line} |\n" for line in TEXT.splitlines()) + "|\n",
        f"File size: 512 Bytes\n0a1b2c3 | 1 2 3 4 | {TEXT}\n|\n",
    ],
    ids=["bom", "utf16", "utf16be", "crlf", "json5", "case", "fence", "bars", "viewer"],
)
def test_a_file_reads_the_same_however_it_was_saved(read, saved):
    reading = read(saved)
    assert reading.faults == reading.warnings == []
    assert reading.cases == read(TEXT).cases
    assert (reading.cases[0].name, reading.cases[0].metrics) == (CASE["name"], {"bandwidth": 60})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"keepdims"', '"keepdim"', "attrs.keepdim: ReduceL2 has no such attribute; the nearest"),
        ('"keepdims": 0', '"keepdims": "no"', "attrs.keepdims"),
        ('"keepdims": 0', '"keepdims": 0, "keepdims": 1', "'keepdims' appears twice"),
        ('"normal"', '"nromal"', "unknown fill 'nromal'; the nearest is 'normal'"),
        ('"float32"', '"flaot32"', "inputs.x.dtype: unknown type"),
        ('"x": {', '"p": {"dtype": "bool", "shape": []}, "q": {', "cannot tell which 'p' is"),
        ("args.rows", "args.row", "bench.metrics.0.value: unknown name 'args.row'"),
        ("      5\n", "      -5\n", "inputs.x.shape.1"),
        ("      5\n", "      4000000000\n", "larger than the limit of 4 GiB"),
        ('"normal"', '"values", "values": [1]', "1 values for a shape of 15"),
        ("ReduceL2", "ReduceL3", "unknown operator"),
        (TEXT, "\n".join(TEXT.splitlines()[:9]), "line 9"),
        (TEXT, "[" * 100_000, "nested more than 32"),
        (TEXT, "[" * 40 + "]" * 40, "nested more than 32"),
        (TEXT, "", "empty"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_one_line_that_names_its_place(read, old, new, words):
    (fault,) = read(TEXT.replace(old, new, 1)).faults
    assert "cases.json" in fault
    assert words in fault
    assert "\n" not in fault


def test_a_file_above_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 100)
    assert "larger than the limit" in read(TEXT).faults[0]


def test_an_unknown_key_warns_and_a_bad_case_spares_the_rest(read):
    reading = read({**DOCUMENT, "cases": [{"name": "bad"}, {**CASE, "presett": "edge"}]})
    assert len(reading.cases) == 1
    assert "case 'bad': outputs: is missing" in reading.faults[0]
    assert "'presett' is ignored; the nearest is 'preset'" in reading.warnings[0]


def test_the_operator_comes_from_the_folder_the_name_or_the_option(read):
    bare = {"cases": [CASE]}
    assert read(bare, "ai.onnx.ReduceL2/build/bench.json").cases[0].op == "ReduceL2"
    assert read(bare, "reduce_l1 (2).txt").cases[0].op == "ReduceL1"
    assert read(bare, op="reducesum").cases[0].op == "ReduceSum"
    assert "--op" in read(bare).faults[0]
    assert read(bare, "ReduceL2.json", op="Tile").cases == []


def test_inputs_bind_by_name_alias_and_attribute():
    matrix = tensor([2, 2])
    gemm = bound("Gemm", {"bias": tensor([2]), "b": matrix, "a": matrix}, {"y": matrix})
    assert [operand.name for operand in gemm.inputs] == ["a", "b", "bias"]
    total = bound("Sum", {"d": matrix, "a": matrix, "b": matrix}, {"y": matrix})
    assert [operand.name for operand in total.inputs] == ["a", "b", "d"]
    half = tensor([2], "float16")
    _, low, high = bound("Clip", {"x": half}, {"y": half}, args={"max": 6}).make_inputs()
    assert (low, high, high.dtype) == (None, 6, np.float16)
    tile = bound("Tile", {"input": half, "repeats": listed([1], "uint32")}, {"output": half})
    assert (tile.make_inputs()[1].dtype, tile.least_bytes) == (np.int64, 12)


def test_every_standard_operator_binds_by_its_own_names():
    def required(formals):
        return {formal.name: tensor([1]) for formal in formals if formal.required}

    samples = {2: 1, 7: [1], 3: "s", 1: 1.0, 4: [1]}  # by attribute type
    bound_count = 0
    for schema in onnx.defs.get_all_schemas():
        kinds = {name: int(a.type) for name, a in schema.attributes.items() if a.required}
        if schema.domain or schema.deprecated or not set(kinds.values()) <= set(samples):
            continue
        signature = operators.signatures(operators.named(schema.name))[0]
        inputs, outputs = required(signature.inputs), required(signature.outputs)
        outputs = outputs or {signature.outputs[0].name: tensor([1])}
        case = bound(schema.name, inputs, outputs, attrs={n: samples[k] for n, k in kinds.items()})
        if any(formal.is_sequence for formal in signature.inputs):
            assert "takes a sequence" in case.unsupported
        else:
            assert [x.name for x in case.inputs if x and x.nbytes] == list(inputs)
        bound_count += 1
    assert bound_count > 180


@pytest.mark.parametrize(
    ("dtype", "fill", "values"),
    [
        ("float32", {"values": [1, "NaN", "-Infinity", 0.5]}, [1, np.nan, -np.inf, 0.5]),
        ("int64", {"kind": "constant", "value": "9007199254740993"}, [2**53 + 1] * 4),
        ("uint8", {"kind": "values", "values": {"$ref": "#/fixtureArrays/k"}}, [7, 8, 9, 6]),
        ("int4", {"kind": "cycle", "values": [-8, 7, 0]}, [-8, 7, 0, -8]),
        ("float16", {"kind": "linspace", "start": -1, "end": 2}, [-1, 0, 1, 2]),
        ("int32", {"kind": "linearMod", "step": 3, "mod": 5}, [0, 3, 1, 4]),
        (
            "float32",
            {
                "kind": "fillFloat32",
                "sinStep": np.pi / 2,
                "cosStep": np.pi,
                "scale": 100,
                "offset": 1,
            },
            [34, 68, -166, 68],
        ),
        ("int8", {"kind": "uniform", "min": -3, "max": -2}, [-3] * 4),
    ],
)
def test_fills(dtype, fill, values):
    case = bound("Identity", {"x": tensor([4], dtype, data=fill)}, {"y": tensor([4], dtype)})
    np.testing.assert_array_equal(case.make_inputs()[0].tolist(), values)


def test_the_default_fill_is_stable_and_spans_its_range():
    case = bound("Add", {"a": tensor([999]), "b": tensor([999])}, {"c": tensor([999])})
    a, b = case.make_inputs()
    assert np.array_equal(a, case.make_inputs()[0])
    assert not np.array_equal(a, b)
    assert -1 <= a.min() < -0.9 < 0.9 < a.max() < 1


def test_a_signed_uniform_fill_spans_both_sides_of_its_offset():
    x = tensor([999], dist="uniform", offset=5, scale=2, signed=True)
    (values,) = bound("Identity", {"x": x}, {"y": tensor([999])}).make_inputs()
    assert 3 <= values.min() < 3.1 < 6.9 < values.max() < 7


@pytest.mark.parametrize(
    ("op", "attrs", "outputs", "sizes"),
    [
        ("Resize", {}, {"y": [2, 5]}, [2, 5]),
        ("Resize", {"axes": [-1]}, {"y": [4, 5]}, [5]),
        ("Split", {"axis": 1}, {"y1": [4, 2], "y0": [4, 7]}, [7, 2]),
    ],
)
def test_sizes_come_from_the_declared_outputs(op, attrs, outputs, sizes):
    outputs = {name: tensor(shape) for name, shape in outputs.items()}
    case = bound(op, {"x": tensor([4, 9])}, outputs, attrs=attrs)
    assert prepare(case).inputs[-1].tolist() == sizes


def test_names_in_camel_case_with_a_final_t():
    inputs = {"aT": tensor([2, 32]), "bT": tensor([4, 1, 16], "uint8", dist="q4pair")}
    inputs |= {"zeroPointsT": tensor([4], "uint8"), "scalesT": tensor([4])}
    attrs, work = {"K": 32, "N": 4, "blockSize": 32}, {"type": "gflops", "value": "2 * attrs.K"}
    case = bound(
        "MatMulNBits", inputs, {"yT": tensor([2, 4])}, attrs=attrs, bench={"metrics": [work]}
    )
    assert [x.name for x in case.inputs] == ["aT", "bT", "scalesT", "zeroPointsT"]
    assert case.metrics == {"gflops": 64}


def test_an_operator_with_subgraphs_is_not_onnxs():
    inputs = {"cond": tensor([1], "uint32"), "then_value": tensor([3])}
    assert "not ONNX's If" in bound("If", inputs, {"y": tensor([3])}).unsupported


def test_the_declared_output_is_checked():
    case = bound("Relu", {"x": tensor([2])}, {"y": tensor([3])})
    with pytest.raises(InvalidArgumentError, match=r"outputs.y: declared float32\[3\]"):
        prepare(case)


NAMES = {"n": 5, "dtype": "int4", "in": 2}, {"x": [2, 3]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(1 + 2) * -args.in / -4", 1.5),
        ("numel(shapes.x) * dtypeBytes(args.dtype) + rank(shapes.x) + dim(shapes.x, -1)", 8),
        ("pow2ceil(args.n) + ceilDiv(7, 2) + ceil(0.1) + floor(1.9) + min(3, 2) * max(1, 1e1)", 34),
    ],
)
def test_expression(text, value):
    assert expression.evaluate(text, *NAMES) == value


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "args.n.real",
        "9 ** 9 ** 9",
        "args.dtype * 9",
        "1 / 0",
        "1e999",
        "2 # x",
        "(" * 900 + "1" + ")" * 900,
        "1+" * 1500 + "1",
        "-" * 1999 + "1",
        "dim(shapes.x, 2)",
        "",
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_expression_is_refused(text):
    with pytest.raises(InvalidArgumentError):
        expression.evaluate(text, *NAMES)


def test_fuzzed_expressions_give_a_count_or_an_error():
    rng = random.Random(1)
    words = [*"+-*/(),.[]'0", "7", "1e308", "args.n", "args.dtype", "shapes.x", "if", "\0", "é"]
    words += [f"{name}(" for name in ("numel", "dim", "dtypeBytes", "min", "pow2ceil", "ceilDiv")]
    counts = []
    for _ in range(5000):
        text = "".join(rng.choices(words, k=rng.randint(1, 6)))
        try:
            counts.append(expression.evaluate(text + ")" * text.count("("), *NAMES))
        except Error:
            continue
    assert len(counts) > 50
    assert all(0 <= count < np.inf for count in counts)


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def test_fuzzed_files_give_cases_or_faults(read):
    rng = random.Random(2)
    oddities = [None, True, -1, 0, 2.5, 1e308, 10**400, float("nan"), "", "NaN", "\ud800", [], {}]
    oddities += [[[1]], ["a"], {"$ref": 1}, "int4", "bool", "string", "cycle", "randint", "uniform"]
    keys = ["min", "max", "value", "values", "data", "axes", "x", "tunables", "tunableSpace"]
    outcomes = set()
    for attempt in range(700):
        document = copy.deepcopy(DOCUMENT)
        for _ in range(rng.randint(1, 3)):
            holder, key = rng.choice(list(_places(document)))
            if isinstance(holder, dict) and rng.random() < 0.3:
                key = rng.choice(keys)
            holder[key] = copy.deepcopy(rng.choice(oddities))
        data = bytearray(json.dumps(document).encode())
        if attempt % 10 == 0:
            data[rng.randrange(len(data))] = rng.randrange(256)
        reading = read(bytes(data))
        outcomes.add((bool(reading.cases), bool(reading.faults)))
        for case in reading.cases:
            for operand, array in zip(case.inputs, case.make_inputs(), strict=True):
                assert operand is None or array.shape == operand.shape
    assert {(True, False), (False, True)} <= outcomes
