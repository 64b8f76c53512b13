import shutil
from pathlib import Path

import numpy as np
import pytest
from export_samples import AWKWARD_NAME, export, tensor, write_case, write_lookup
from in_a_page import verdict

REPEATS = tensor("int64", 2, data={"kind": "values", "values": [3, 2]})
SCALES = tensor("float32", 33, dist="uniform", scale=0.01, offset=0.02)
CORE = {
    "ReduceL2": ({"x": tensor("float32", 30_001, 15)}, tensor("float32", 1, 15), {"axes": [0]}),
    "ArgMin": ({"x": tensor("float16", 37, 4095)}, tensor("int64", 37, 1), {"axis": 1}),
    "MeanVarianceNormalization": (
        {"x": tensor("float16", 2, 3, 65, 67)},
        tensor("float16", 2, 3, 65, 67),
        {},
    ),
    "QuantizeLinear": (
        {
            "x": tensor("float32", 101, 33),
            "y_scale": SCALES,
            "y_zero_point": tensor("int4", 33, max=3),
        },
        tensor("int4", 101, 33),
        {},
    ),
    "Tile": ({"x": tensor("uint8", 5, 7), "repeats": REPEATS}, tensor("uint8", 15, 14), {}),
}
RUN = """async (source) => {
  const model = await (await import("./model.js")).load("./");
  const run = (feeds) => model.run(feeds)
    .then((y) => [...Object.values(y)[0].data], (e) => e.message);
  return Promise.all(new Function(`return ${source}`)().map(run));
}"""


@pytest.fixture
def lookup(tmp_path, site):
    export(write_lookup(tmp_path), "-o", tmp_path / "out", "--size", "count=2")
    return f"{site}/out/"


@pytest.mark.parametrize("flags", [[], ["--subgroups", "--f16"]], ids=["plain", "subgroups"])
@pytest.mark.parametrize("op", CORE)
def test_core_operators_give_what_python_gives(page, site, tmp_path, op, flags):
    inputs, output, attrs = CORE[op]
    export(write_case(tmp_path, op, inputs, output, **attrs), "-o", tmp_path / "out", *flags)
    state, text = verdict(page, f"{site}/out/")
    assert state == "passed", text
    page.wait_for_selector("#time:has-text('ms a run')")


def test_wrong_feeds_are_named_and_the_model_goes_on(page, lookup):
    verdict(page, lookup)
    feeds = """[{}, {ids: [0, 1]}, {ids: new BigInt64Array(3)}, {ids: new BigInt64Array(2), z: 1},
        {ids: {data: new BigInt64Array(2), shape: [1, 2]}},
        {ids: {data: new BigInt64Array(2), dims: [2, 1]}}, {ids: BigInt64Array.of(0n, 4n)},
        {ids: BigInt64Array.of(-1n, 1n)}]"""
    *messages, rows = page.evaluate(RUN, feeds)
    parts = ['for "ids"', "BigInt64Array", "2 values", 'no input "z"', "not [1,2]"]
    parts += ["not [2,1]", "lookup"]
    for message, part in zip(messages, parts, strict=True):
        assert part in message
    assert rows == [18, 20, 22, 6, 8, 10]


def test_a_wrong_result_is_shown_as_wrong(page, lookup, tmp_path):
    sample = tmp_path / "out/sample.bin"
    sample.write_bytes(sample.read_bytes()[:32] + np.ones(8, np.float32).tobytes())
    assert verdict(page, lookup) == ("failed", "The outputs differ from those recorded in Python.")


@pytest.mark.parametrize("file", ["plan.json", "weights-", "shaders-", "sample.bin", "model.js"])
def test_a_missing_file_is_named(page, lookup, tmp_path, file):
    next(tmp_path.glob(f"out/{file}*")).unlink()
    state, text = verdict(page, lookup)
    assert state == "failed"
    assert file in text


def test_a_browser_without_webgpu_is_told_so(page, lookup):
    page.add_init_script("delete Navigator.prototype.gpu")
    assert "WebGPU is not available" in verdict(page, lookup)[1]


def test_a_missing_feature_is_named(page, lookup, tmp_path):
    plan = tmp_path / "out/plan.json"
    plan.write_text(plan.read_text().replace('"features": []', '"features": ["no-such"]'))
    assert "lacks the WebGPU feature no-such" in verdict(page, lookup)[1]


def test_names_stay_text(page, site, tmp_path):
    export(write_lookup(tmp_path, AWKWARD_NAME), "-o", tmp_path / "out", "--size", "count=2")
    assert verdict(page, f"{site}/out/")[0] == "passed"
    assert AWKWARD_NAME in page.text_content("#tensors")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("stored", ["export-1", "export-2"])
def test_a_stored_export_still_runs(page, lookup, tmp_path, stored):
    shutil.copytree(
        Path(__file__).parents[1] / "data" / stored, tmp_path / "out", dirs_exist_ok=True
    )
    assert verdict(page, lookup)[0] == "passed"
    feeds = "[{ids: BigInt64Array.of(0n, 4n, 1n)}, {ids: BigInt64Array.of(3n, 0n, 0n)}]"
    message, rows = page.evaluate(RUN, feeds)
    assert message == "Gather 'lookup ids': an index is out of range for an axis of size 4"
    assert rows == [18, 20, 22, 0, 2, 4, 0, 2, 4]


def test_the_page_stops_loading_once_it_has_results(page, lookup):
    page.goto(lookup)
    first_row = page.wait_for_function("document.querySelector('td') && document.body.innerText")
    assert "Loading" not in first_row.json_value()
