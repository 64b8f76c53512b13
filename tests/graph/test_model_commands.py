"""`inspect`, `run` and `tune` on a model."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import noise, parse

from onnx_wgpu import cli
from onnx_wgpu.bench.feeds import complete_feeds
from onnx_wgpu.bench.variation import middles, read_variations, unseen_feeds
from onnx_wgpu.graph.signature import NodeArg

W = noise(8, 8)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    text = "g(float[n, 8] x) => (float[n, 8] file) { p = MatMul(x, w) file = Softmax(p) }"
    onnx.save(parse(text, w=W), "m.onnx")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["onnx-wgpu", *line.split()])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, "".join(capsys.readouterr())

    return run


def test_inspect_lists_every_unsupported_node(command):
    code, printed = command("inspect m.onnx")
    assert (code, printed.splitlines()[-1]) == (0, "Supported.")
    text = """g(double[n] x) => (double[n] y) {
        [first] a = Mish(x) [second] b = Softsign(a) [third] y = my.Magic(b) }"""
    onnx.save(parse(text), "bad.onnx")
    code, printed = command("inspect bad.onnx")
    assert code == 1
    for words in ("Mish 'first'", "Softsign 'second'", "float64", "my.Magic", "3 of the nodes"):
        assert words in printed


def test_inspect_groups_by_operator_and_looks_inside_branches(command):
    chain = " ".join(f"v{i + 1} = my.Magic(v{i})" for i in range(40))
    text = f"""g(float[2] v0, double[2] d, bool flag) => (float[2] v40, double[2] y) {{ {chain}
        [outer] y = If<then_branch = t() => (double[2] a) {{ a = Identity(d) }},
                       else_branch = e() => (double[2] b) {{ [inner] b = Mish(d) }}>(flag) }}"""
    onnx.save(parse(text), "bad.onnx")
    code, printed = command("inspect bad.onnx")
    assert (code, printed.count("is not supported")) == (1, 2)
    for words in ("my.Magic, 40 nodes", "and 37 more", "Mish 'inner' in If 'outer'"):
        assert words in printed


@pytest.mark.parametrize("feed", ["x.npy", "x=x.npy", "all.npz"])
def test_run_writes_the_outputs(command, feed):
    x = noise(3, 8)
    np.save("x.npy", x)
    np.savez("all.npz", x=x)
    assert command(f"run m.onnx -i {feed} -o out.npz --seconds 0")[0] == 0
    powers = np.exp(x @ W)
    with np.load("out.npz") as written:
        np.testing.assert_allclose(written["file"], powers / powers.sum(1, keepdims=True), 1e-5)


def test_run_profiles_and_compares(command, tmp_path):
    code, printed = command("run m.onnx --size n=5 --profile --against ort-cpu --seconds 0")
    assert code == 0
    assert float(printed.split("ort-cpu")[-1].split()[2]) < 1e-5
    events = json.loads((tmp_path / "m.trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["MatMul", "Softmax"]


def test_run_times_unseen_sizes_and_says_why_it_traced_again(command):
    text = "g(float[n] x, float[m] y) => (float[k] z) { [sum] z = Add(x, y) }"
    onnx.save(parse(text), "add.onnx")
    code, printed = command("run add.onnx --vary n,m=10..14:2 --against ort-cpu --seconds 0")
    assert code == 0
    for words in ("[12]", "at 2 unseen sizes", "None of them was traced again", "worst ms"):
        assert words in printed
    assert float(printed.split("ort-cpu")[-1].split()[5]) == 0

    code, printed = command("run add.onnx --size n=4 --size m=4 --vary m=1..1 --seconds 0")
    (line,) = printed.split("because of")[1].splitlines()[2:3]
    assert (code, line.split()[0]) == (0, "m=1")

    code, printed = command("run add.onnx --size n=4 --vary m=3..5 --seconds 0")
    assert code == 2
    assert "at m=" in printed.splitlines()[-1]


def test_unseen_feeds_repeat_the_first_and_keep_sums_of_axes():
    shapes = {"ids": [None, "new"], "past": ["?", "old"], "mask": ["?", "old + new"]}
    inputs = [NodeArg(name, "tensor", shape) for name, shape in shapes.items()]
    variations = read_variations(["ids.0,mask.0=1..3", "ids.1=2..40"], inputs)
    ids = np.arange(6).reshape(2, 3)
    first = complete_feeds(inputs, {"ids": ids}, ["past.0=7", "old=5"], middles(variations))
    assert first["mask"].shape == (2, 8)
    seen = {ids.shape}
    for make in unseen_feeds(inputs, first, variations, 1000).values():
        feeds = make()
        rows, new = feeds["ids"].shape
        np.testing.assert_array_equal(feeds["ids"], np.tile(ids, (2, 14))[:rows, :new])
        assert (feeds["past"].shape, feeds["mask"].shape) == ((7, 5), (rows, 5 + new))
        assert (rows, new) not in seen
        seen.add((rows, new))
    assert len(seen) == 3 * 39


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run m.onnx", "--size n=N"),
        ("run m.onnx --size q=2", "names no axis"),
        ("run m.onnx --size n=-1", "is not like"),
        ("run m.onnx --size n=99999999999", "too large"),
        ("run m.onnx --size x=2x3", "expected the shape"),
        ("run m.onnx --vary n=5", "is not like"),
        ("run m.onnx --vary n=5..4", "holds no size"),
        ("run m.onnx --vary n=4..8:0", "holds no size"),
        ("run m.onnx --vary n=4..4", "no size but"),
        ("run m.onnx --vary x.1=4..8", "the model has: n"),
        ("run m.onnx --vary n=4..8 --vary x.0=4..8", "twice"),
        ("run m.onnx --size n=2 --vary n=9999999999..99999999999", "too large"),
        ("run m.onnx -i m.onnx", "not a .npy"),
        ("run m.onnx -i gone.npy", "gone.npy"),
        ("run m.onnx --against torch", "cannot run a model"),
        ("inspect gone.onnx", "gone.onnx"),
    ],
)
def test_bad_input_gets_one_line(command, line, message):
    code, printed = command(line)
    assert code == 2
    assert message in printed.splitlines()[-1]


def test_tune_takes_a_model(command, tmp_path):
    assert command("tune m.onnx --size n=5 --budget 0 --json tuned.json")[0] == 0
    (outcome,) = json.loads((tmp_path / "tuned.json").read_text())["cases"]
    assert outcome["name"] == "m.onnx"
    assert outcome["default_us"] > 0


RESULTS = Path(__file__).parents[1] / "data/results-format-1.json"
RUN = "run m.onnx --size n=2 --seconds 0"
WRITERS = [
    f"{RUN} -o",
    f"{RUN} --trace",
    "check Neg.json --json",
    "bench Neg.json --json",
    "tune Neg.json --budget 0 --json",
    "report results.json -o",
    "report results.json --chart",
]


@pytest.fixture
def users_files(command, tmp_path, monkeypatch):
    monkeypatch.setattr("onnx_wgpu.bench.floor.SOFTWARE_LARGE_BYTES", 1 << 20)
    onnx.save(
        onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    x = {"dtype": "float32", "shape": [2]}
    texts = {
        "Neg.json": json.dumps({"cases": [{"name": "a", "inputs": {"x": x}, "outputs": {"y": x}}]}),
        "m.trace.json": '{"traceEvents": [{"name": "mine"}]}',
        "deep.json": "[" * 100_000,
        "page.html": "<title>Mine</title><svg/>",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    np.savez("data.npz", x=noise(2, 8))
    Path("link").symlink_to("Neg.json")
    Path("twin").hardlink_to("w")
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    Path("results.json").write_bytes(RESULTS.read_bytes())
    yield [path.name for path in files]
    assert {path: path.read_bytes() for path in files} == files


@pytest.mark.parametrize("line", WRITERS)
def test_an_output_replaces_only_an_earlier_one(command, users_files, line):
    for name in users_files:
        code, printed = command(f"{line} {name}")
        assert (code, printed.split()[:2]) == (2, ["error:", name])
    Path("out").touch()
    assert command(f"{line} out")[0] == command(f"{line} out")[0] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{RUN} --profile", "m.trace.json is not an earlier output"),
        (f"{RUN} -o both --trace both", "two outputs"),
        ("report results.json -o both --chart both", "two outputs"),
        ("report results.json -o results.json", "an input too"),
        ("check results.json --json results.json", "an input too"),
        ("tune m.onnx -i x=results.json --json results.json", "an input too"),
        (f"{RUN} -o .", "a folder that exists"),
    ],
)
@pytest.mark.usefixtures("users_files")
def test_an_output_that_would_lose_a_file_is_refused(command, line, message):
    code, printed = command(line)
    assert code == 2
    assert message in printed


def test_earlier_outputs_that_are_now_feeds_stay(command):
    onnx.save(parse("g(float[n, 8] x) => (float[n, 8] y) { y = Neg(x) }"), "a.onnx")
    onnx.save(parse("g(float[n, 8] y) => (float[n, 8] z) { z = Neg(y) }"), "b.onnx")
    np.savez("out.npz", y=W)  # As version 0.1 wrote it.
    assert command("run a.onnx --size n=1 --seconds 0 -o out.npz")[0] == 0
    Path("twin.npz").hardlink_to("out.npz")
    assert "an input too" in command("run b.onnx -i twin.npz -o out.npz")[1]
    assert command("run b.onnx --size n=1 --seconds 0 -o out.npz")[0] == 0


@pytest.mark.parametrize("line", ["run m.onnx -i", "check", "report", "inspect"])
def test_an_lfs_pointer_is_named(command, line):
    Path("file").write_text("version https://git-lfs.github.com/spec/v1\nsize 99\n")
    code, printed = command(f"{line} file")
    assert code == 2
    assert "git lfs pull" in printed


def test_run_shows_what_a_lower_precision_costs(command):
    code, printed = command(
        "run m.onnx --size n=8 --precision float16 --against ort-cpu --seconds 0"
    )
    rows = [line.split() for line in printed.splitlines() if line.startswith(("ort-", "ours-"))]
    assert (code, [row[0] for row in rows]) == (0, ["ort-cpu", "ours-float32"])
    assert all(1e-5 < float(row[-1]) < 1e-2 for row in rows)
    code, printed = command("run m.onnx --precision int8")
    assert code == 2
    assert "precision must be 'float16'" in printed
