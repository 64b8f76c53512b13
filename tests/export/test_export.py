import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from export_samples import (
    AWKWARD_NAME,
    BRANCHES,
    HOURGLASS,
    export,
    read_plan,
    tensor,
    write_case,
    write_lookup,
    write_model,
    write_text_model,
)
from onnx import TensorProto, helper, numpy_helper

import onnx_wgpu as ow
from onnx_wgpu.core.plan import Shader
from onnx_wgpu.export import targets, weights
from onnx_wgpu.export.shaders import browser_source


def test_an_export_has_its_files(tmp_path):
    export(write_lookup(tmp_path, AWKWARD_NAME), "-o", tmp_path / "out", "--size", "count=5")
    out = tmp_path / "out"
    plan = read_plan(out)
    assert (plan["format"], plan["features"]) == (3, [])
    assert plan["inputs"] == [{"name": AWKWARD_NAME, "dtype": "int64", "shape": [5]}]
    assert plan["outputs"] == [{"name": "__proto__", "dtype": "float32", "shape": [5, 3]}]
    shaders = (out / plan["shaderFile"]["file"]).read_text()
    assert "onerror" not in shaders
    assert "for Gather" in shaders.splitlines()[1]
    for line in "Stores y_data = add(result, result)", "Binding 2: positions_0_data, int64, read":
        assert f"// {line}\n" in shaders.partition("struct")[0]
    names = {"index.html", "model.js", "model.d.ts", "plan.json", "sample.json", "sample.bin"}
    names |= {
        entry["file"] for entry in [plan["programFile"], plan["shaderFile"], *plan["weightFiles"]]
    }
    assert {path.name for path in out.iterdir()} == names


def test_the_module_was_built_from_todays_source():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "build_module.py"))
    first_line = (script["WEB"] / "model.js").read_text("utf-8").partition("\n")[0]
    assert first_line == script["banner"](), "run `make module`"


def test_weights_are_written_once_and_cut_into_files(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "FILE_BYTES", 1024)
    table = np.arange(600, dtype=np.float32).reshape(20, 30)
    nodes = [helper.make_node("MatMul", ["x", w], [f"y{w}"]) for w in "ab"]
    nodes[1:] = [
        helper.make_node("Mul", ["ya", "ya"], ["z"]),
        helper.make_node("Gather", ["b", "i"], ["yb"]),
    ]
    info = helper.make_tensor_value_info
    inputs = [info("x", TensorProto.FLOAT, ["n", 20]), info("i", TensorProto.INT32, ["n"])]
    outputs = list(map(helper.make_empty_tensor_value_info, ["z", "yb"]))
    model = write_model(tmp_path, nodes, inputs, outputs, {"a": table, "b": table})
    export(model, "-o", tmp_path / "out", "--size", "n=1..300")
    plan = read_plan(tmp_path / "out")
    parts = [(tmp_path / "out" / entry["file"]).read_bytes() for entry in plan["weightFiles"]]
    assert list(map(len, parts)) == [1024, 1024, 352]
    assert b"".join(parts) == table.tobytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--size n=N.*a range LOW..HIGH"),
        ("--size n=9..2", "the least first"),
        ("--size n=1...5", "not like length=1..512"),
        ("--size n=..5", "not like length=1..512"),
        ("--size n=1..5:0", "or width=32..640:32"),
        ("--size n=3 --file a.onnx", "--file is for a model's folder"),
        ("--size n=3 --suite core", "must be exported alone"),
        ("--size n=3 --sample 1", "--sample is for case files"),
        ("--size m=1..5", "names no axis"),
        ("--size x=1..5x3", "expected the shape|whose size is fixed"),
        ("--size n=1..5 --fix rate=1", "no input 'rate'"),
        ("--size n=1..5 --fix mode=1.5", "give int64 numbers"),
        ("--size n=1..5 --fix mode=one", "give int64 numbers"),
        ("--size n=1..5 --fix mode", "give int64 numbers"),
        ("--size n=1..5 --fix mode=[1,2]", "expected the shape"),
        ("--size n=1..5 --fix x=1", "its axes are those of other inputs"),
        ("--size n=1..5 --fix x=[1,2,3,4,5,6]", "n=6, which is out of range"),
        ("--size n=3 --context 9", "--context is for language models"),
        ("--size n=3 --op Add", "--op is for case files"),
    ],
)
def test_bad_flags_are_named_and_write_nothing(tmp_path, flags, message):
    with pytest.raises(ow.InvalidArgumentError, match=message):
        export(write_text_model(tmp_path, BRANCHES), "-o", tmp_path / "out", *flags.split())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("steps", "allowed"),
    [
        ("y = Softmax(x)", (1e-4, None)),
        ("h = Cast<to = 10>(x) s = Softmax(h) y = Cast<to = 1>(s)", (1e-2, None)),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", (1e-2, 0.99)),
    ],
)
def test_the_test_page_allows_what_the_coarsest_step_may_change(tmp_path, steps, allowed):
    model = write_text_model(tmp_path, f"g (float[2, 8] x) => (float[2, 8] y) {{ {steps} }}")
    export(model, "-o", tmp_path / "out")
    (output,) = json.loads((tmp_path / "out" / "sample.json").read_text())["outputs"]
    assert (output["tolerance"], output.get("cosine")) == allowed


def test_a_sample_of_a_scalar_must_be_one(tmp_path):
    np.save(sample := tmp_path / "mode.npy", np.int64([1]))
    model = write_text_model(tmp_path, BRANCHES)
    with pytest.raises(ow.InvalidArgumentError, match="'mode': expected the shape"):
        export(model, "-o", tmp_path / "out", "--size", "n=3", "--input", sample)


def test_axes_without_names_may_be_tied(tmp_path):
    text = "g (float[?, ?] a, float[?, ?] b) => (float[?, ?] y) { y = Add(a, b) }"
    flags = "--size b.1=a.1 --size a.0=b.0 --size b=1..4x1..9"
    export(write_text_model(tmp_path, text), "-o", tmp_path / "out", *flags.split())
    plan = read_plan(tmp_path / "out")
    assert plan["sizes"] == {"b.0": [1, 4], "a.1": [1, 9]}
    assert [each["shape"] for each in plan["inputs"]] == [["b.0", "a.1"]] * 2
    assert len(plan["stages"]) == 4


def test_sizes_that_the_model_refuses_get_a_note(tmp_path, capsys):
    sizes = "--size", "x=1x2x4..9x6"
    export(write_text_model(tmp_path, HOURGLASS), "-o", tmp_path / "out", *sizes)
    assert "will refuse some sizes, such as height=5: Add" in capsys.readouterr().err
    plan = read_plan(tmp_path / "out")
    assert plan["sizes"] == {"height": [4, 9]}
    assert plan["outputs"][0]["shape"] == [1, 2, "height", 6]


def test_a_step_leaves_out_the_sizes_between(tmp_path, capsys):
    export(
        write_text_model(tmp_path, HOURGLASS), "-o", tmp_path / "out", "--size", "x=1x2x6..15:4x6"
    )
    assert "refuse" not in capsys.readouterr().err
    plan = read_plan(tmp_path / "out")
    assert (plan["sizes"], plan["firstSizes"]) == ({"height": [6, 14, 4]}, {"height": 10})
    assert not any("refusal" in stage for stage in plan["stages"])


def test_faster_kernels_stand_beside_the_baseline(tmp_path):
    x = {"x": tensor("float32", 4, 900)}
    export(
        write_case(tmp_path, "ReduceL2", x, tensor("float32", 4, 1), axes=[1]),
        "-o",
        tmp_path / "out",
    )
    faster, baseline = (read_plan(tmp_path / "out", target) for target in (0, 1))
    assert (faster["features"], baseline["features"]) == ([*targets.SUBGROUPS], [])
    for plan in faster, baseline:
        source = (tmp_path / "out" / plan["shaderFile"]["file"]).read_text()
        assert ("subgroupAdd" in source) == (plan is faster)
        assert [argument["name"] for argument in plan["inputs"]] == ["x"]


def test_software_adapters_get_fewer_products_and_no_workgroup_memory(tmp_path):
    text = "g (float[n, 4, 20, 20] x, float[20, 4, 3, 3] w, float[18, 40] v) => (float[n] y) {"
    model = write_text_model(tmp_path, text + "z = Conv(x, w)  y = MatMul(z, v) }")
    export(model, "-o", tmp_path / "out", "--size", "n=1..200")
    software, baseline = (read_plan(tmp_path / "out", target) for target in (0, -1))
    assert (software["features"], baseline["features"]) == (["software"], [])
    assert len(software["shaders"]) < len(baseline["shaders"])
    for plan in software, baseline:
        source = (tmp_path / "out" / plan["shaderFile"]["file"]).read_text()
        assert ("var<workgroup>" in source) == (plan is baseline)


def test_each_target_has_the_best_of_its_own_chain():
    plain, subgroups, dots = targets.LEVELS
    programs = {
        "step": {plain: "plain", subgroups: "subgroups", dots: "dots", targets.SOFTWARE: "soft"},
        "pick": {plain: "plain", subgroups: "subgroups"},
    }
    assert [[*x.programs.values()] for x in targets.targets_of(programs, needs_all=True)] == [
        ["plain", "plain"],
        ["subgroups", "subgroups"],
        ["dots", "subgroups"],
        ["soft", "plain"],
    ]


def test_the_module_does_not_grow_with_the_weights(tmp_path, monkeypatch):
    """A model of 4 GB has 160 files."""
    monkeypatch.setattr(weights, "FILE_BYTES", 32)
    text = "g (int32[2] ids) => (float[2, 8] y) { y = Gather(table, ids) }"
    model = onnx.load(write_text_model(tmp_path, text))
    table = np.arange(1600, dtype="f4").reshape(200, 8)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    onnx.save(model, tmp_path / "m.onnx")
    export(tmp_path / "m.onnx", "-o", tmp_path / "out")
    assert len([*tmp_path.glob("out/weights-*")]) == 200
    assert (tmp_path / "out/model.js").stat().st_size < 30_000


def test_a_shader_has_no_declaration_that_it_does_not_use():
    used = "const A = 1u;\nstruct S {\n  a: u32,\n}\nfn main() { S(A + D); } // not T\n"
    used += "const E = 1u; const D = 2u;\n"
    unused = (
        "// Why.\nconst B = A;\nstruct T {\n  a: array<u32, B>, // }\n}\nvar<private> c: u32;\n"
    )
    assert browser_source(Shader("s", unused + used, ())) == used


@pytest.mark.parametrize(("rows", "window"), [(160, 1024), (161, 2048), (321, 4096)])
def test_a_table_too_large_for_the_bindings_gets_wider_ones(tmp_path, monkeypatch, rows, window):
    monkeypatch.setattr(targets, "BASELINE", replace(targets.BASELINE, binding_bytes=1024))
    text = "g (int32[2] ids) => (float[2, 8] y) { y = Gather(table, ids) }"
    model = onnx.load(write_text_model(tmp_path, text))
    model.graph.initializer.append(numpy_helper.from_array(np.ones((rows, 8), "f4"), "table"))
    onnx.save(model, tmp_path / "m.onnx")
    export(tmp_path / "m.onnx", "-o", tmp_path / "out")
    plan = read_plan(tmp_path / "out")
    assert plan["windowBytes"] == window
    assert all(choice for stage in plan["stages"] for choice in stage["choices"])


@pytest.mark.parametrize(
    ("limits", "reason"),
    [({"buffer_bytes": 32}, "exceeds WebGPU's limit"), ({"binding_bytes": 32}, "bindings of 32")],
)
def test_an_export_that_serves_no_size_fails(tmp_path, monkeypatch, limits, reason):
    monkeypatch.setattr(targets, "BASELINE", replace(targets.BASELINE, **limits))
    text = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
    command = write_text_model(tmp_path, text), "-o", tmp_path / "out", "--size"
    with pytest.raises(ow.UnsupportedError, match=f"at no size: .*{reason}"):
        export(*command, "n=40..50")
    assert not (tmp_path / "out").exists()
    export(*command, "n=8..50")


def test_the_types_name_the_inputs_and_outputs(tmp_path):
    export(write_lookup(tmp_path, AWKWARD_NAME), "-o", tmp_path / "out", "--size", "count=5")
    types = (tmp_path / "out/model.d.ts").read_text()
    assert f"Inputs = {{\n  {json.dumps(AWKWARD_NAME)}: Feed<BigInt64Array>;\n}};" in types
    assert 'Outputs = {\n  "__proto__": Tensor<Float32Array>;\n};' in types


@pytest.mark.parametrize(
    ("flags", "name"), [([], "plain"), (["--file", "onnx/model_q4.onnx"], "small")]
)
def test_a_repository_need_not_hold_a_decoder(tmp_path, flags, name):
    (folder := tmp_path / "encoder/onnx").mkdir(parents=True)
    for file, own in ("model.onnx", "plain"), ("model_q4.onnx", "small"):
        write_lookup(folder, own).rename(folder / file)
    (folder.parent / "config.json").write_text('{"architectures": ["BertModel"]}')
    (folder.parent / "tokenizer.json").write_text("{}")
    export(folder.parent, "-o", tmp_path / "out", "--size", "count=2", *flags)
    plan = read_plan(tmp_path / "out")
    assert (plan["name"], plan["inputs"][0]["name"]) == ("encoder", name)
    assert (tmp_path / "out/tokenizer.json").read_text() == "{}"


def test_a_suite_lists_what_a_page_cannot_run_and_names_no_folder(tmp_path, capsys):
    x = tensor("float32", 300, 400)
    files = [write_case(tmp_path, op, {"x": x}, x) for op in ("Neg", "RandomUniformLike")]
    export(*files, "-o", tmp_path / "out")
    assert "the page cannot run RandomUniformLike sample" in capsys.readouterr().err
    text = (tmp_path / "out/suite.json").read_text()
    assert [x["result"]["status"] for x in json.loads(text)["cases"]] == ["ok", "unsupported"]
    assert tmp_path.name not in text
    assert (tmp_path / "out/suite.bin").stat().st_size < 40_000
    with pytest.raises(ow.UnsupportedError, match="none of these cases"):
        export(files[1], "--match", "sample", "-o", tmp_path / "out", "--force")
