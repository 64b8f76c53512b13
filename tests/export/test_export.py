import json

import pytest
from export_samples import AWKWARD_NAME, export, tensor, write_case, write_lookup, write_model
from onnx import TensorProto, helper

import onnx_wgpu as ow


def test_an_export_has_its_files_and_a_small_module(tmp_path):
    export(write_lookup(tmp_path, AWKWARD_NAME), "-o", tmp_path / "out", "--size", "count=5")
    out = tmp_path / "out"
    plan = json.loads((out / "plan.json").read_text())
    assert (plan["format"], plan["features"]) == (1, [])
    assert plan["inputs"] == [{"name": AWKWARD_NAME, "dtype": "int64", "shape": [5], "buffer": 0}]
    assert (out / "model.js").stat().st_size < 15_000
    for shader in plan["shaders"]:
        assert "onerror" not in (out / shader["file"]).read_text()
    names = {"index.html", "model.js", "model.d.ts", "plan.json", "shaders", "weights.bin"}
    assert {path.name for path in out.iterdir()} == {*names, "sample.json", "sample.bin"}


def test_a_folder_is_only_overwritten_when_asked_and_keeps_other_files(tmp_path):
    model, out = write_lookup(tmp_path), tmp_path / "out"
    (out / "shaders").mkdir(parents=True)
    for name in ("notes.txt", "shaders/mine.wgsl", "shaders/099-stale.wgsl"):
        (out / name).write_text("kept")
    with pytest.raises(ow.InvalidArgumentError, match="--force"):
        export(model, "-o", out, "--size", "count=2")
    export(model, "-o", out, "--size", "count=2", "--force")
    assert (out / "notes.txt").read_text() == (out / "shaders/mine.wgsl").read_text() == "kept"
    assert not (out / "shaders/099-stale.wgsl").exists()


def test_a_shape_that_depends_on_data_is_refused_by_its_node(tmp_path):
    node = helper.make_node("NonZero", ["x"], ["y"], name="finder")
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [9])
    model = write_model(tmp_path, [node], [x], [helper.make_empty_tensor_value_info("y")])
    with pytest.raises(ow.UnsupportedError, match=r"finder.*cannot be exported"):
        export(model, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("flags", "features"), [([], []), (["--subgroups"], ["subgroups"])])
def test_features_are_needed_only_when_allowed(tmp_path, flags, features):
    x = {"x": tensor("float32", 4, 900)}
    case = write_case(tmp_path, "ReduceL2", x, tensor("float32", 4, 1), axes=[1])
    export(case, "-o", tmp_path / "out", *flags)
    plan = json.loads((tmp_path / "out/plan.json").read_text())
    assert plan["features"] == features
    assert [argument["name"] for argument in plan["inputs"]] == ["x"]
