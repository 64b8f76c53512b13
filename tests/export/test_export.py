import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from export_samples import (
    AWKWARD_NAME,
    BRANCHES,
    HOURGLASS,
    export,
    tensor,
    write_case,
    write_lookup,
    write_model,
    write_text_model,
)
from onnx import TensorProto, helper

import onnx_wgpu as ow
from onnx_wgpu.export import weights


def test_an_export_has_its_files_and_a_small_module(tmp_path):
    export(write_lookup(tmp_path, AWKWARD_NAME), "-o", tmp_path / "out", "--size", "count=5")
    out = tmp_path / "out"
    plan = json.loads((out / "plan.json").read_text())
    assert (plan["format"], plan["features"]) == (2, [])
    assert plan["inputs"] == [{"name": AWKWARD_NAME, "dtype": "int64", "shape": [5]}]
    assert plan["outputs"] == [{"name": "__proto__", "dtype": "float32", "shape": [5, 3]}]
    assert (out / "model.js").stat().st_size < 25_000
    shaders = (out / plan["shaderFile"]["file"]).read_text()
    assert "onerror" not in shaders
    assert "for Gather" in shaders.splitlines()[1]
    for line in "Stores y_data = add(result, result)", "Binding 2: positions_0_data, int64, read":
        assert f"// {line}\n" in shaders.partition("struct")[0]
    names = {"index.html", "model.js", "model.d.ts", "plan.json", "sample.json", "sample.bin"}
    names |= {entry["file"] for entry in [plan["shaderFile"], *plan["weightFiles"]]}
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
    plan = json.loads((tmp_path / "out/plan.json").read_text())
    parts = [(tmp_path / "out" / entry["file"]).read_bytes() for entry in plan["weightFiles"]]
    assert list(map(len, parts)) == [1024, 1024, 352]
    assert b"".join(parts) == table.tobytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--size n=N or a range LOW..HIGH"),
        ("--size n=9..2", "the least first"),
        ("--size n=1...5", "not like length=1..512"),
        ("--size n=..5", "not like length=1..512"),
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


def test_a_sample_of_a_scalar_must_be_one(tmp_path):
    np.save(sample := tmp_path / "mode.npy", np.int64([1]))
    model = write_text_model(tmp_path, BRANCHES)
    with pytest.raises(ow.InvalidArgumentError, match="'mode': expected the shape"):
        export(model, "-o", tmp_path / "out", "--size", "n=3", "--input", sample)


def test_axes_without_names_may_be_tied(tmp_path):
    text = "g (float[?, ?] a, float[?, ?] b) => (float[?, ?] y) { y = Add(a, b) }"
    flags = "--size b.1=a.1 --size a.0=b.0 --size b=1..4x1..9"
    export(write_text_model(tmp_path, text), "-o", tmp_path / "out", *flags.split())
    plan = json.loads((tmp_path / "out/plan.json").read_text())
    assert plan["sizes"] == {"b.0": [1, 4], "a.1": [1, 9]}
    assert [each["shape"] for each in plan["inputs"]] == [["b.0", "a.1"]] * 2
    assert len(plan["stages"]) == 4


def test_sizes_that_the_model_refuses_get_a_note(tmp_path, capsys):
    sizes = "--size", "x=1x2x4..9x6"
    export(write_text_model(tmp_path, HOURGLASS), "-o", tmp_path / "out", *sizes)
    assert "will refuse some sizes, such as height=5: Add" in capsys.readouterr().err
    plan = json.loads((tmp_path / "out/plan.json").read_text())
    assert plan["sizes"] == {"height": [4, 9]}
    assert plan["outputs"][0]["shape"] == [1, 2, "height", 6]


@pytest.mark.parametrize(("flags", "features"), [([], []), (["--subgroups"], ["subgroups"])])
def test_features_are_needed_only_when_allowed(tmp_path, flags, features):
    x = {"x": tensor("float32", 4, 900)}
    case = write_case(tmp_path, "ReduceL2", x, tensor("float32", 4, 1), axes=[1])
    export(case, "-o", tmp_path / "out", *flags)
    plan = json.loads((tmp_path / "out/plan.json").read_text())
    assert plan["features"] == features
    assert [argument["name"] for argument in plan["inputs"]] == ["x"]
