import json

import numpy as np
import onnx

from benchmarks import applications, suppression
from benchmarks.__main__ import main
from benchmarks.inputs import recordings
from onnx_wgpu.bench.peers.ort_model import open_session
from onnx_wgpu.bench.timing import SAMPLE_SIZE

SPEAKER = """<ir_version: 10, opset_import: ["": 18]>
    g (float[n] x, float[3] scales) => (float[n] y) <int64 first = {0}> {
        noise = RandomNormalLike(x)
        scale = Gather(scales, first)
        scaled = Mul(noise, scale)
        y = Add(x, scaled) }"""


def test_calls_are_recorded_replayed_and_checked_without_their_noise(tmp_path):
    model, results = tmp_path / "piper-shipped.onnx", tmp_path / "results.json"
    onnx.save(onnx.parser.parse_model(SPEAKER), model)
    session = open_session("ort-cpu", model)
    jobs = [{"x": np.float32(range(n)) / 7, "scales": np.ones(3, np.float32)} for n in (4, 300, 9)]
    recording = recordings.record(lambda feeds: session.run(None, feeds), jobs)
    recordings.save(recording, tmp_path / "piper.npz")
    loaded = recordings.load(tmp_path / "piper.npz")
    np.testing.assert_equal(loaded, [[("piper-shipped", feeds)] for feeds in jobs])

    options = ["--models", tmp_path, "--only", "piper", "--contestants", "ours", "--json", results]
    assert main(["applications", "replay", *map(str, [tmp_path, *options])]) == 0
    ours = json.loads(results.read_text())["applications"]["piper"]["ours"]
    assert ours["is_right"]
    assert (len(ours["each_ms"]), ours["output_elements"]) == (2, 313)


def test_one_wrong_peak_in_a_large_output_is_found():
    want = np.eye(4, 100 * SAMPLE_SIZE, dtype=np.float32)
    got = want * np.float32([[1], [1], [0.5], [1]])
    verdict = applications.verdict([applications.excerpt(got)], [applications.excerpt(want)])
    assert verdict == {"difference": 0.5, "is_right": False}


def test_suppression_keeps_one_box_of_each_object(monkeypatch):
    monkeypatch.setattr(suppression, "median_milliseconds", lambda *_: 0.0)  # A run takes a second.
    row = suppression.measure(*suppression.SETTINGS["showing"], seconds=0)
    assert row["is_right"]
    assert row["kept"] == suppression.OBJECTS
