"""A stored Program spares a later session its trace, and never changes its results."""

import os
import shutil
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from random_graphs import RandomGraph
from random_results import check_results
from small_models import noise, parse

import onnx_wgpu as ow
from onnx_wgpu.gpu.spare_time import SpareTime
from onnx_wgpu.graph.session import graph_of, runner_for, trace_reasons
from onnx_wgpu.operators import registry
from onnx_wgpu.runtime import code_digest, program_store

pytestmark = pytest.mark.usefixtures("stored")

#: The host repacks `w`, and bakes `gain` in. `m` goes to the GPU unseen.
NETWORK = """g (float[1, 24, n, 8] x) => (float[1, 32, n, 600] y, float[1, 32, n, 8] c) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w)
    scaled = Mul(c, gain)
    active = LeakyRelu<alpha = 0.5>(scaled)
    y = MatMul(active, m)
}"""
WEIGHTS = {"w": noise(32, 24, 3, 3), "gain": 2.0, "m": noise(8, 600)}
X = {"x": noise(1, 24, 5, 8)}
#: It has three stages, and its last two depend on the data.
STAGES = """g (float[n] x) => (float[k] y, float[n] twice) {
    twice = Add(x, x)
    squares = Mul(x, x)
    is_positive = Greater(x, zero)
    positive = Compress(squares, is_positive)
    is_large = Greater(positive, half)
    large = Compress(positive, is_large)
    total = ReduceSum(twice)
    y = Sub(large, total)
}"""


def network(text=NETWORK, **changes):
    return parse(text, **WEIGHTS | changes)


def traces(model, feeds=X, outputs=None, **options):
    """Of a new session, whose results must be those of one that has no store."""
    session = ow.InferenceSession(model, **options)
    got = session.run(outputs, feeds)
    program_store.flush()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(program_store.SETTING, "0")
        plain = ow.InferenceSession(model, **options)
        np.testing.assert_equal(got, plain.run(outputs, feeds))
    assert plain.stats()["traces"] == 1
    assert plain.stats()["dispatches"] == session.stats()["dispatches"]
    return session.stats()["traces"]


def one_element_changed(array):
    changed = array.copy()
    changed.flat[-2] += 1
    return changed


@pytest.mark.parametrize(
    "change",
    [
        {"model": network(gain=3.0)},
        {"model": network(w=one_element_changed(WEIGHTS["w"]))},
        {"model": network(m=noise(8, 601))},
        {"model": network(NETWORK.replace("0.5", "0.25"))},
        {"model": network(NETWORK.replace("Mul(c,", "Add(c,"))},
        {"model": network(NETWORK.replace("n, 8] x", "5, 8] x"))},
        {"outputs": ["c", "y"]},
        {"precision": "float16"},
        {"fuse": False},
    ],
)
def test_it_serves_only_what_it_was_traced_for(change):
    assert [traces(network()), traces(network())] == [1, 0]
    changed = {"model": network()} | change
    assert [traces(**changed), traces(**changed)] == [1, 0]


def test_it_belongs_to_the_devices_capabilities_and_tunings(device, baseline_device, monkeypatch):
    assert [traces(network()), traces(network(), device=baseline_device)] == [1, 1]
    monkeypatch.setitem(device.tunings, "*", {"tile": "64"})
    assert [traces(network()), traces(network())] == [1, 0]


def test_weights_that_the_host_never_saw_may_change():
    for m, count in (WEIGHTS["m"], 1), (one_element_changed(WEIGHTS["m"]), 0):
        assert traces(network(m=m)) == count


def test_weights_on_the_gpu_count_if_a_trace_has_fetched_them(monkeypatch, tmp_path):
    monkeypatch.setattr("onnx_wgpu.graph.loading.placement.HOST_BYTES", 0)
    monkeypatch.setattr("onnx_wgpu.graph.loading.placement._repacked", lambda _: ())
    w, m, path = noise(32, 24, 3, 9), noise(2, 9000), tmp_path / "m.onnx"
    changes = [{}, {"m": one_element_changed(m)}, {"w": one_element_changed(w)}]
    for change, count in zip(changes, [1, 0, 1], strict=True):
        onnx.save(network(**{"w": w, "m": m} | change), path)
        assert traces(path) == count


def test_sizes_that_it_lacks_cost_one_trace_and_then_join_it():
    model = parse(STAGES, zero=0.0, half=0.5)
    feeds = [{"x": noise(size)} for size in (40, 41, 70_000)]
    assert [traces(model, each) for each in feeds] == [1, 0, 1]
    assert [traces(model, each) for each in feeds] == [0, 0, 0]
    assert traces(model, {"x": -abs(noise(40))}) == 1
    assert [traces(model, each) for each in feeds] == [0, 0, 0]


def test_each_step_keeps_its_own_alternatives():
    model = parse("""g (float[n, 64] a, float[m, 64] b) => (float[1, 1] y, float[1, 1] z) {
        y = ReduceSum(a)
        z = ReduceMax(b)
    }""")
    few, many = noise(4, 64), noise(9000, 64)
    pairs = [(few, few), (many, many), (few, many), (many, few)]
    assert [traces(model, {"a": a, "b": b}) for a, b in pairs] == [1, 1, 0, 0]


def test_after_such_a_trace_repacked_weights_are_held_once():
    traces(network())
    session = ow.InferenceSession(network())
    session.run(None, X)
    (((stage,)),) = runner_for(session, X)[0].program.roots.values()
    restored = [weakref.ref(x) for x in stage.schedule.constants]
    del stage
    session.run(None, {"x": noise(1, 24, 900, 8)})
    assert trace_reasons(session) == ["the stored Program was planned for other sizes"]
    assert {each() for each in restored} == {None, graph_of(session).constants["m"]}


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "4"))))
def test_random_graphs_with_a_session_for_each_run(seed):
    graph = RandomGraph(seed)
    for is_stored in (False, True):
        for run in range(len(graph.lengths)):
            session = ow.InferenceSession(graph.model())
            check_results(graph, run, session.run(None, graph.feeds(run)), f"{is_stored=}")
            program_store.flush()
            assert not (is_stored and session.stats()["traces"])


def test_sequences_random_numbers_and_shapes():
    model = parse(
        """g (seq(float[n]) xs) => (seq(float[n]) ys, int64[1] shape) {
        x = SequenceAt(xs, zero)
        drawn = RandomNormalLike<seed = 3.0>(x)
        shape = Shape(x)
        ys = SequenceInsert(xs, drawn)
    }""",
        zero=0,
    )
    assert [traces(model, {"xs": [noise(size)] * 2}) for size in (8, 9)] == [1, 0]
    assert traces(model, {"xs": [noise(8)]}) == 1


def test_bad_data_is_still_named():
    model = parse("g (float[n] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }")
    traces(model, {"x": noise(9), "i": np.array([0, 1])})
    session = ow.InferenceSession(model)
    with pytest.raises(ow.InvalidArgumentError, match="Gather"):
        session.run(None, {"x": noise(9), "i": np.array([0, 9])})
    assert session.stats()["traces"] == 0


def test_a_loop_is_traced_again():
    model = parse("""g (float[n] x, int64 trips) => (float[n] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[n] a) => (bool on, float[n] z) {
            on = Identity(go)
            z = Add(a, a)
        }>
    }""")
    for _ in range(2):
        session = ow.InferenceSession(model)
        (y,) = session.run(None, {"x": noise(6), "trips": np.array(3)})
        program_store.flush()
        np.testing.assert_array_equal(y, 8 * noise(6))


def test_a_damaged_entry_costs_a_trace_and_is_replaced(stored):
    traces(network(gain=3.0))
    (other,) = stored.iterdir()
    traces(network())
    (path,) = set(stored.iterdir()) - {other}
    whole = path.read_bytes()
    for content in (b"", whole[:-40], other.read_bytes()):
        path.write_bytes(content)
        assert [traces(network()), traces(network())] == [1, 0]
    entry = runner_for(ow.InferenceSession(network()), X)[0].entry
    for at in range(100, len(whole) - 1000, len(whole) // 40):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        if entry.load():  # Not all of a ZIP file's headers matter.
            assert traces(network()) == 0
    path.unlink()
    path.mkdir()
    assert traces(network()) == 1


def test_the_entries_that_were_used_last_are_kept(stored, monkeypatch):
    traces(network(gain=0.0))
    size, room = next(stored.iterdir()).stat().st_size, program_store.room_bytes
    monkeypatch.setattr(program_store, "room_bytes", lambda: room() and 4.5 * size)
    gains = [1.0, 2.0, 3.0, 0.0, 4.0, 0.0, 1.0]
    counts = []
    for gain in gains:
        time.sleep(0.01)  # A file's times are coarse.
        counts.append(traces(network(gain=gain)))
    assert counts == [1, 1, 1, 0, 1, 0, 1]
    assert len(list(stored.iterdir())) == 4
    monkeypatch.setattr(program_store, "room_bytes", lambda: room() and 3 * size)
    assert [traces(network(gain=5.0)), traces(network(gain=5.0))] == [1, 1]


def test_the_setting(stored, monkeypatch):
    monkeypatch.setenv(program_store.SETTING, "0")
    assert traces(network()) == 1
    assert not stored.exists()
    monkeypatch.setenv(program_store.SETTING, "1 GB")
    with pytest.raises(ow.InvalidArgumentError, match="whole number of megabytes, not '1 GB'"):
        traces(network())


def test_a_folder_that_cannot_be_written_costs_only_time(stored):
    stored.touch()
    assert [traces(network()), traces(network())] == [1, 1]


def test_nothing_is_stored_beside_an_operator_from_elsewhere(stored, monkeypatch):
    mine = registry.Operator("Mine", "my", 1, lambda x: x)
    monkeypatch.setitem(registry._OPERATORS, ("my", "Mine"), [mine])
    traces(network())
    assert not stored.exists()


def test_any_change_to_the_package_counts(monkeypatch, tmp_path):
    (package := tmp_path / "package" / "kernels").mkdir(parents=True)
    monkeypatch.setattr(code_digest, "_PACKAGE", package.parent)
    digests = set()
    for text in "ab":
        time.sleep(0.01)  # A file's times are coarse.
        (package / "map.wgsl.jinja").write_text(text)
        digests.add(code_digest.code_digest())
    monkeypatch.setattr(onnx, "__version__", "0")
    assert len({*digests, code_digest.code_digest(), None}) == 4
    monkeypatch.setattr(code_digest, "IMPORTED_AT", time.time() - 60)
    assert code_digest.code_digest() is None


def test_it_is_written_soon_and_keeps_no_weights_alive(stored, monkeypatch):
    monkeypatch.setattr(program_store, "SETTLED_SECONDS", 0.2)
    session = ow.InferenceSession(network())
    session.run(None, X)
    weights = weakref.ref(graph_of(session).constants["m"])
    del session
    assert weights() is None
    deadline = time.monotonic() + 30
    while not list(stored.glob("*.zip")) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert traces(network()) == 0


def test_readers_never_meet_half_an_entry():
    traces(network())
    runner = runner_for(ow.InferenceSession(network()), X)[0]

    def write():
        for _ in range(10):
            runner.entry.save(runner.program, SpareTime())
            program_store.flush()

    (writer := threading.Thread(target=write)).start()
    while writer.is_alive():
        assert runner.entry.load()


PROGRAM = """if True:
    import sys
    import numpy as np
    from onnx_wgpu import InferenceSession
    def main():
        session = InferenceSession(sys.argv[1])
        x = np.arange(100, dtype=np.float32) - 90
        x[90:] = x[90:] if sys.argv[2] == "some" else 0.5
        y, twice = session.run(None, {"x": x})
        np.testing.assert_array_equal(y, x[x > 0.8] ** 2 - twice.sum())
        print(session.stats()["traces"])
    main()"""


def test_processes_with_other_hashes_continue_one_anothers_stages(tmp_path):
    """The package is a copy, so that no file of it is saved meanwhile."""
    shutil.copytree(Path(ow.__file__).parent, tmp_path / "onnx_wgpu")
    onnx.save(parse(STAGES, zero=0.0, half=0.5), tmp_path / "m.onnx")
    counts = []
    for seed, kind in enumerate(["some", "none", "some"], 1):
        own = os.environ | {"PYTHONHASHSEED": str(seed)}
        command = [sys.executable, "-c", PROGRAM, "m.onnx", kind]
        counts.append(int(subprocess.check_output(command, env=own, cwd=tmp_path)))
    assert counts == [1, 1, 0]
