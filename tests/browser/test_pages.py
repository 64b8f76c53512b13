import shutil
from pathlib import Path

import numpy as np
import pytest
from export_samples import (
    AWKWARD_NAME,
    export,
    read_plan,
    tensor,
    write_case,
    write_lookup,
    write_text_model,
)
from in_a_page import load, verdict, without_subgroups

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


@pytest.mark.parametrize("op", CORE)
def test_core_operators_give_what_python_gives_with_and_without_subgroups(page, site, tmp_path, op):
    inputs, output, attrs = CORE[op]
    export(write_case(tmp_path, op, inputs, output, **attrs), "-o", tmp_path / "out")
    reduces = op not in ("QuantizeLinear", "Tile")
    for target, kernels in (0, "for subgroups" if reduces else "baseline"), (-1, "baseline"):
        site.requests.clear()
        state, text = verdict(page, f"{site}/out/")
        assert state == "passed", text
        assert kernels in page.wait_for_selector("#time:has-text('ms a run')").inner_text()
        own = read_plan(tmp_path / "out", target)["shaderFile"]["file"]
        assert site.fetched("shaders") == [f"/out/{own}"] * (reduces or not target)
        without_subgroups(page)


def test_packed_dots_are_used_where_they_are_an_instruction(page, site, tmp_path):
    inputs = {"a": tensor("int8", 256, 512), "b": tensor("int8", 512, 256)}
    case = write_case(tmp_path, "MatMulInteger", inputs, tensor("int32", 256, 256))
    export(case, "-o", tmp_path / "out")
    for has_them in True, False:
        assert verdict(page, f"{site}/out/")[0] == "passed"
        time = page.wait_for_selector("#time:has-text('ms a run')").inner_text()
        assert ("packed dots" in time) == has_them
        page.add_init_script("Object.defineProperty(navigator, 'platform', { value: 'MacIntel' })")


def test_only_a_software_adapter_takes_its_own_kernels(page, software_page, site, tmp_path):
    inputs = {"x": tensor("float32", 1, 8, 21, 23), "w": tensor("float32", 24, 8, 3, 3)}
    case = write_case(tmp_path, "Conv", inputs, tensor("float32", 1, 24, 19, 21))
    export(case, "-o", tmp_path / "out")
    for visitor, target, kernels in (software_page, 0, "software"), (page, -1, "baseline"):
        site.requests.clear()
        assert verdict(visitor, f"{site}/out/")[0] == "passed"
        assert kernels in visitor.wait_for_selector("#time:has-text('ms a run')").inner_text()
        own = read_plan(tmp_path / "out", target)["shaderFile"]["file"]
        assert site.fetched("shaders") == [f"/out/{own}"]
    with_a_device = """async () => {
      const device = await (await navigator.gpu.requestAdapter()).requestDevice();
      return (await (await import("./model.js")).load(undefined, { device })).features;
    }"""
    assert software_page.evaluate(with_a_device) == ["software"]


def test_a_browser_with_an_early_form_of_subgroups_gets_the_baseline(page, site, tmp_path):
    inputs, output, attrs = CORE["ReduceL2"]
    export(write_case(tmp_path, "ReduceL2", inputs, output, **attrs), "-o", tmp_path / "out")
    page.add_init_script("WGSLLanguageFeatures.prototype.has = () => false")
    load(page, site)
    assert page.evaluate("model.features") == []


def test_wrong_feeds_are_named_and_the_model_goes_on(page, lookup):
    verdict(page, lookup)
    feeds = """[{}, {ids: Int32Array.of(0, 1)}, {ids: new BigInt64Array(3)},
        {ids: new BigInt64Array(2), z: 1},
        {ids: {data: new BigInt64Array(2), shape: [1, 2]}},
        {ids: {data: new BigInt64Array(2), dims: [2, 1]}}, {ids: BigInt64Array.of(0n, 4n)},
        {ids: BigInt64Array.of(-1n, 1n)}]"""
    *messages, rows = page.evaluate(RUN, feeds)
    parts = ['for "ids"', "BigInt64Array", "2 values", 'no input "z"', "not [1,2]"]
    parts += ["not [2,1]", "lookup"]
    for message, part in zip(messages, parts, strict=True):
        assert part in message
    assert rows == [18, 20, 22, 6, 8, 10]


@pytest.mark.parametrize(
    ("kind", "outcomes"),
    [
        ("float", {"[[1, 2.5, -3n]]": "1,3: 1,2.5,-3", "[['1']]": "cannot hold the string 1"}),
        ("float16", {"[[1, -2]]": "1,2: 15360,49152"}),
        ("bfloat16", {"[[1]]": "needs a Uint16Array"}),
        ("bool", {"[[true, 0]]": "1,2: 1,0", "[[2]]": "cannot hold the number 2"}),
        ("uint8", {"[[255]]": "1,1: 255", "[[256]]": "cannot hold", "[[-1]]": "cannot hold"}),
        (
            "int64",
            {
                "[[1], [2n ** 62n + 1n], [-3]]": f"3,1: 1,{2**62 + 1},-3",
                "{data: [1, 2, 3], shape: [3, 1]}": "3,1: 1,2,3",
                "{data: [[1, 2, 3]], shape: [3, 1]}": "but the nesting [1,3]",
                "[1, 2, 3]": "its data does not tell the sizes",
                "[[1], [2]]": "has a = 2, and was exported for 1..5 in steps of 2",
                "[[1, 2], [3], [4, 5, 6]]": "rows of different lengths",
                "[[1.5]]": "cannot hold the number 1.5",
                "[[2 ** 53]]": "cannot hold",
                "[[2n ** 63n]]": "cannot hold",
                "[[1, , 3]]": "cannot hold the undefined",
            },
        ),
    ],
)
def test_plain_arrays_are_feeds_and_no_integer_changes(page, site, tmp_path, kind, outcomes):
    text = f"g ({kind}[a, b] x) => ({kind}[a, b] y) {{ y = Identity(x) }}"
    export(write_text_model(tmp_path, text), "-o", tmp_path / "out", "--size", "x=1..5:2x1..3")
    load(page, site)
    for feed, outcome in outcomes.items():
        shown = "({ y }) => `${y.shape}: ${y.data}`, ({ message }) => message"
        assert outcome in page.evaluate(f"model.run({{ x: {feed} }}).then({shown})")


def test_no_word_of_the_table_is_broken_on_a_phone(page, lookup):
    page.set_viewport_size({"width": 400, "height": 800})
    verdict(page, lookup)
    lines = """(cells) => cells.filter((cell) => cell.firstChild).map((cell) => {
      const range = new Range();
      range.selectNodeContents(cell);
      return range.getClientRects().length;
    })"""
    assert set(page.eval_on_selector_all("td", lines)) == {1}
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_a_wrong_result_is_shown_as_wrong(page, lookup, tmp_path):
    sample = tmp_path / "out/sample.bin"
    sample.write_bytes(sample.read_bytes()[:32] + np.ones(8, np.float32).tobytes())
    assert verdict(page, lookup) == ("failed", "The outputs differ from those recorded in Python.")


@pytest.mark.parametrize(("factor", "state"), [(1, "passed"), (1.5, "failed"), (-1, "failed")])
def test_a_quantized_model_goes_by_its_cosine(page, site, tmp_path, factor, state):
    steps = "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)"
    model = write_text_model(tmp_path, f"g (float[16] x) => (float[16] y) {{ {steps} }}")
    export(model, "-o", tmp_path / "out")
    x, y = np.fromfile(sample := tmp_path / "out/sample.bin", np.float32).reshape(2, 16)
    y[abs(y).argmin()] += 0.05 * abs(y).max()
    np.float32([x, y * factor]).tofile(sample)
    assert verdict(page, f"{site}/out/")[0] == state


@pytest.mark.parametrize(
    "file", ["plan.json", "weights-", "shaders-", "programs-", "sample.bin", "model.js"]
)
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
    plan.write_text(plan.read_text().replace('"features":[]', '"features":["no-such"]'))
    assert "lacks the WebGPU feature no-such" in verdict(page, lookup)[1]


def test_names_stay_text(page, site, tmp_path):
    export(write_lookup(tmp_path, AWKWARD_NAME), "-o", tmp_path / "out", "--size", "count=2")
    assert verdict(page, f"{site}/out/")[0] == "passed"
    assert AWKWARD_NAME in page.text_content("#tensors")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("stored", ["export-1", "export-2", "export-3"])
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
